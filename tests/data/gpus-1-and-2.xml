<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
<object type="Machine" os_index="0" cpuset="0xffffffff" nodeset="0x00000003" complete_cpuset="0xffffffff" complete_nodeset="0x00000003" allowed_cpuset="0xffffffff" allowed_nodeset="0x00000003">
<info name="HostName" value="node05"/>
<info name="Architecture" value="x86_64"/>
<object type="Package" os_index="0" cpuset="0x00ff00ff" nodeset="0x00000001" complete_cpuset="0x00ff00ff" complete_nodeset="0x00000001">
<object type="NUMANode" os_index="0" cpuset="0x00ff00ff" nodeset="0x00000001" complete_cpuset="0x00ff00ff" complete_nodeset="0x00000001" local_memory="16854810624"/>
<object type="Core" os_index="0" cpuset="0x00010001" nodeset="0x00000001" complete_cpuset="0x00010001" complete_nodeset="0x00000001">
<object type="PU" os_index="0" cpuset="0x00000001" nodeset="0x00000001" complete_cpuset="0x00000001" complete_nodeset="0x00000001"/>
<object type="PU" os_index="16" cpuset="0x00010000" nodeset="0x00000001" complete_cpuset="0x00010000" complete_nodeset="0x00000001"/>
</object>
<object type="Core" os_index="1" cpuset="0x00020002" nodeset="0x00000001" complete_cpuset="0x00020002" complete_nodeset="0x00000001">
<object type="PU" os_index="1" cpuset="0x00000002" nodeset="0x00000001" complete_cpuset="0x00000002" complete_nodeset="0x00000001"/>
<object type="PU" os_index="17" cpuset="0x00020000" nodeset="0x00000001" complete_cpuset="0x00020000" complete_nodeset="0x00000001"/>
</object>
<object type="Core" os_index="2" cpuset="0x00040004" nodeset="0x00000001" complete_cpuset="0x00040004" complete_nodeset="0x00000001">
<object type="PU" os_index="2" cpuset="0x00000004" nodeset="0x00000001" complete_cpuset="0x00000004" complete_nodeset="0x00000001"/>
<object type="PU" os_index="18" cpuset="0x00040000" nodeset="0x00000001" complete_cpuset="0x00040000" complete_nodeset="0x00000001"/>
</object>
<object type="Core" os_index="3" cpuset="0x00080008" nodeset="0x00000001" complete_cpuset="0x00080008" complete_nodeset="0x00000001">
<object type="PU" os_index="3" cpuset="0x00000008" nodeset="0x00000001" complete_cpuset="0x00000008" complete_nodeset="0x00000001"/>
<object type="PU" os_index="19" cpuset="0x00080000" nodeset="0x00000001" complete_cpuset="0x00080000" complete_nodeset="0x00000001"/>
</object>
<object type="Core" os_index="4" cpuset="0x00100010" nodeset="0x00000001" complete_cpuset="0x00100010" complete_nodeset="0x00000001">
<object type="PU" os_index="4" cpuset="0x00000010" nodeset="0x00000001" complete_cpuset="0x00000010" complete_nodeset="0x00000001"/>
<object type="PU" os_index="20" cpuset="0x00100000" nodeset="0x00000001" complete_cpuset="0x00100000" complete_nodeset="0x00000001"/>
</object>
<object type="Core" os_index="5" cpuset="0x00200020" nodeset="0x00000001" complete_cpuset="0x00200020" complete_nodeset="0x00000001">
<object type="PU" os_index="5" cpuset="0x00000020" nodeset="0x00000001" complete_cpuset="0x00000020" complete_nodeset="0x00000001"/>
<object type="PU" os_index="21" cpuset="0x00200000" nodeset="0x00000001" complete_cpuset="0x00200000" complete_nodeset="0x00000001"/>
</object>
<object type="Core" os_index="6" cpuset="0x00400040" nodeset="0x00000001" complete_cpuset="0x00400040" complete_nodeset="0x00000001">
<object type="PU" os_index="6" cpuset="0x00000040" nodeset="0x00000001" complete_cpuset="0x00000040" complete_nodeset="0x00000001"/>
<object type="PU" os_index="22" cpuset="0x00400000" nodeset="0x00000001" complete_cpuset="0x00400000" complete_nodeset="0x00000001"/>
</object>
<object type="Core" os_index="7" cpuset="0x00800080" nodeset="0x00000001" complete_cpuset="0x00800080" complete_nodeset="0x00000001">
<object type="PU" os_index="7" cpuset="0x00000080" nodeset="0x00000001" complete_cpuset="0x00000080" complete_nodeset="0x00000001"/>
<object type="PU" os_index="23" cpuset="0x00800000" nodeset="0x00000001" complete_cpuset="0x00800000" complete_nodeset="0x00000001"/>
</object>
<object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="0000:[04-04]">
<object type="PCIDev" pci_busid="0000:04:00.0" pci_type="0302 [10de:1091] [10de:0000] a1" pci_link_speed="8.000000">
<info name="PCIVendor" value="NVIDIA Corporation"/>
<info name="PCIDevice" value="Tesla M2090"/>
</object>
</object>
</object>
<object type="Package" os_index="1" cpuset="0xff00ff00" nodeset="0x00000002" complete_cpuset="0xff00ff00" complete_nodeset="0x00000002">
<object type="NUMANode" os_index="1" cpuset="0xff00ff00" nodeset="0x00000002" complete_cpuset="0xff00ff00" complete_nodeset="0x00000002" local_memory="16854810624"/>
<object type="Core" os_index="0" cpuset="0x01000100" nodeset="0x00000002" complete_cpuset="0x01000100" complete_nodeset="0x00000002">
<object type="PU" os_index="8" cpuset="0x00000100" nodeset="0x00000002" complete_cpuset="0x00000100" complete_nodeset="0x00000002"/>
<object type="PU" os_index="24" cpuset="0x01000000" nodeset="0x00000002" complete_cpuset="0x01000000" complete_nodeset="0x00000002"/>
</object>
<object type="Core" os_index="1" cpuset="0x02000200" nodeset="0x00000002" complete_cpuset="0x02000200" complete_nodeset="0x00000002">
<object type="PU" os_index="9" cpuset="0x00000200" nodeset="0x00000002" complete_cpuset="0x00000200" complete_nodeset="0x00000002"/>
<object type="PU" os_index="25" cpuset="0x02000000" nodeset="0x00000002" complete_cpuset="0x02000000" complete_nodeset="0x00000002"/>
</object>
<object type="Core" os_index="2" cpuset="0x04000400" nodeset="0x00000002" complete_cpuset="0x04000400" complete_nodeset="0x00000002">
<object type="PU" os_index="10" cpuset="0x00000400" nodeset="0x00000002" complete_cpuset="0x00000400" complete_nodeset="0x00000002"/>
<object type="PU" os_index="26" cpuset="0x04000000" nodeset="0x00000002" complete_cpuset="0x04000000" complete_nodeset="0x00000002"/>
</object>
<object type="Core" os_index="3" cpuset="0x08000800" nodeset="0x00000002" complete_cpuset="0x08000800" complete_nodeset="0x00000002">
<object type="PU" os_index="11" cpuset="0x00000800" nodeset="0x00000002" complete_cpuset="0x00000800" complete_nodeset="0x00000002"/>
<object type="PU" os_index="27" cpuset="0x08000000" nodeset="0x00000002" complete_cpuset="0x08000000" complete_nodeset="0x00000002"/>
</object>
<object type="Core" os_index="4" cpuset="0x10001000" nodeset="0x00000002" complete_cpuset="0x10001000" complete_nodeset="0x00000002">
<object type="PU" os_index="12" cpuset="0x00001000" nodeset="0x00000002" complete_cpuset="0x00001000" complete_nodeset="0x00000002"/>
<object type="PU" os_index="28" cpuset="0x10000000" nodeset="0x00000002" complete_cpuset="0x10000000" complete_nodeset="0x00000002"/>
</object>
<object type="Core" os_index="5" cpuset="0x20002000" nodeset="0x00000002" complete_cpuset="0x20002000" complete_nodeset="0x00000002">
<object type="PU" os_index="13" cpuset="0x00002000" nodeset="0x00000002" complete_cpuset="0x00002000" complete_nodeset="0x00000002"/>
<object type="PU" os_index="29" cpuset="0x20000000" nodeset="0x00000002" complete_cpuset="0x20000000" complete_nodeset="0x00000002"/>
</object>
<object type="Core" os_index="6" cpuset="0x40004000" nodeset="0x00000002" complete_cpuset="0x40004000" complete_nodeset="0x00000002">
<object type="PU" os_index="14" cpuset="0x00004000" nodeset="0x00000002" complete_cpuset="0x00004000" complete_nodeset="0x00000002"/>
<object type="PU" os_index="30" cpuset="0x40000000" nodeset="0x00000002" complete_cpuset="0x40000000" complete_nodeset="0x00000002"/>
</object>
<object type="Core" os_index="7" cpuset="0x80008000" nodeset="0x00000002" complete_cpuset="0x80008000" complete_nodeset="0x00000002">
<object type="PU" os_index="15" cpuset="0x00008000" nodeset="0x00000002" complete_cpuset="0x00008000" complete_nodeset="0x00000002"/>
<object type="PU" os_index="31" cpuset="0x80000000" nodeset="0x00000002" complete_cpuset="0x80000000" complete_nodeset="0x00000002"/>
</object>
<object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="0000:[7c-7c]">
<object type="PCIDev" pci_busid="0000:7c:00.0" pci_type="0302 [10de:1091] [10de:0000] a1" pci_link_speed="8.000000">
<info name="PCIVendor" value="NVIDIA Corporation"/>
<info name="PCIDevice" value="Tesla M2090"/>
</object>
</object>
<object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="0000:[7d-7d]">
<object type="PCIDev" pci_busid="0000:7d:00.0" pci_type="0302 [10de:1091] [10de:0000] a1" pci_link_speed="8.000000">
<info name="PCIVendor" value="NVIDIA Corporation"/>
<info name="PCIDevice" value="Tesla M2090"/>
</object>
</object>
</object>
</object>
</topology>
