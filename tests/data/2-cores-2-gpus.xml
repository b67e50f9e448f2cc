<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
<object type="Machine" os_index="0" cpuset="0x00000003" nodeset="0x00000003" complete_cpuset="0x00000003" complete_nodeset="0x00000003" allowed_cpuset="0x00000003" allowed_nodeset="0x00000003">
<info name="HostName" value="n1"/>
<info name="Architecture" value="x86_64"/>
<object type="Package" os_index="0" cpuset="0x00000001" nodeset="0x00000001" complete_cpuset="0x00000001" complete_nodeset="0x00000001">
<object type="NUMANode" os_index="0" cpuset="0x00000001" nodeset="0x00000001" complete_cpuset="0x00000001" complete_nodeset="0x00000001" local_memory="8589934592"/>
<object type="Core" os_index="0" cpuset="0x00000001" nodeset="0x00000001" complete_cpuset="0x00000001" complete_nodeset="0x00000001">
<object type="PU" os_index="0" cpuset="0x00000001" nodeset="0x00000001" complete_cpuset="0x00000001" complete_nodeset="0x00000001"/>
</object>
<object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="0000:[04-04]">
<object type="PCIDev" pci_busid="0000:04:00.0" pci_type="0302 [10de:20b0] [10de:0000] a1" pci_link_speed="8.000000">
<info name="PCIVendor" value="NVIDIA Corporation"/>
<info name="PCIDevice" value="A100"/>
</object>
</object>
</object>
<object type="Package" os_index="1" cpuset="0x00000002" nodeset="0x00000002" complete_cpuset="0x00000002" complete_nodeset="0x00000002">
<object type="NUMANode" os_index="1" cpuset="0x00000002" nodeset="0x00000002" complete_cpuset="0x00000002" complete_nodeset="0x00000002" local_memory="8589934592"/>
<object type="Core" os_index="0" cpuset="0x00000002" nodeset="0x00000002" complete_cpuset="0x00000002" complete_nodeset="0x00000002">
<object type="PU" os_index="1" cpuset="0x00000002" nodeset="0x00000002" complete_cpuset="0x00000002" complete_nodeset="0x00000002"/>
</object>
<object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="0000:[84-84]">
<object type="PCIDev" pci_busid="0000:84:00.0" pci_type="0302 [10de:20b0] [10de:0000] a1" pci_link_speed="8.000000">
<info name="PCIVendor" value="NVIDIA Corporation"/>
<info name="PCIDevice" value="A100"/>
</object>
</object>
</object>
</object>
</topology>
