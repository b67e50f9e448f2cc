<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
<object type="Machine" os_index="0" cpuset="0x000000ff" complete_cpuset="0x000000ff" nodeset="0x00000003" complete_nodeset="0x00000003" allowed_cpuset="0x00000003" allowed_nodeset="0x00000001">
<info name="HostName" value="mixed"/>
<info name="Architecture" value="x86_64"/>
<object type="Package" os_index="0" cpuset="0x0000000f" complete_cpuset="0x0000000f" nodeset="0x00000001" complete_nodeset="0x00000001">
<info name="CPUModel" value="Example CPU"/>
<object type="NUMANode" os_index="0" cpuset="0x0000000f" complete_cpuset="0x0000000f" nodeset="0x00000001" complete_nodeset="0x00000001" local_memory="34359738368"/>
<object type="L3Cache" cpuset="0x0000000f" complete_cpuset="0x0000000f" nodeset="0x00000001" complete_nodeset="0x00000001" cache_size="8388608" depth="3" cache_linesize="64" cache_type="0">
<object type="Core" os_index="0" cpuset="0x00000001" complete_cpuset="0x00000001" nodeset="0x00000001" complete_nodeset="0x00000001">
<object type="PU" os_index="0" cpuset="0x00000001" complete_cpuset="0x00000001" nodeset="0x00000001" complete_nodeset="0x00000001"/>
</object>
<object type="Core" os_index="1" cpuset="0x00000002" complete_cpuset="0x00000002" nodeset="0x00000001" complete_nodeset="0x00000001">
<object type="PU" os_index="1" cpuset="0x00000002" complete_cpuset="0x00000002" nodeset="0x00000001" complete_nodeset="0x00000001"/>
</object>
<object type="Core" os_index="2" cpuset="0x00000004" complete_cpuset="0x00000004" nodeset="0x00000001" complete_nodeset="0x00000001">
<object type="PU" os_index="2" cpuset="0x00000004" complete_cpuset="0x00000004" nodeset="0x00000001" complete_nodeset="0x00000001"/>
</object>
<object type="Core" os_index="3" cpuset="0x00000008" complete_cpuset="0x00000008" nodeset="0x00000001" complete_nodeset="0x00000001">
<object type="PU" os_index="3" cpuset="0x00000008" complete_cpuset="0x00000008" nodeset="0x00000001" complete_nodeset="0x00000001"/>
</object>
</object>
<object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="0000:[00-1f]">
<object type="PCIDev" pci_busid="0000:00:02.0" pci_type="0300 [8086:4680] [0000:0000] 00" pci_link_speed="0"/>
<object type="PCIDev" pci_busid="0000:00:0b.0" pci_type="1200 [8086:7d1d] [0000:0000] 00" pci_link_speed="0"/>
<object type="PCIDev" pci_busid="0000:01:00.0" pci_type="0300 [1a03:2000] [0000:0000] 00" pci_link_speed="0"/>
<object type="PCIDev" pci_busid="0000:02:00.0" pci_type="0300 [1002:515e] [0000:0000] 00" pci_link_speed="0"/>
<object type="PCIDev" pci_busid="0000:03:00.0" pci_type="0200 [8086:1521] [0000:0000] 00" pci_link_speed="2">
<object type="OSDev" name="eno1" osdev_type="2"/>
</object>
<object type="PCIDev" pci_busid="0000:04:00.0" pci_type="0680 [10de:1af1] [0000:0000] 00" pci_link_speed="0"/>
<object type="PCIDev" pci_busid="0000:0f:00.0" pci_type="0207 [15b3:101b] [0000:0000] 00" pci_link_speed="31.5">
<object type="OSDev" name="ib0" osdev_type="2"/>
<object type="OSDev" name="mlx5_0" osdev_type="3"/>
</object>
<object type="Bridge" bridge_type="1-1" depth="1" bridge_pci="0000:[10-1f]" pci_busid="0000:00:03.0" pci_type="0604 [8086:2030] [0000:0000] 00" pci_link_speed="0">
<object type="PCIDev" pci_busid="0000:10:00.0" pci_type="0302 [10de:20b0] [0000:0000] 00" pci_link_speed="0">
<object type="OSDev" name="nvml0" osdev_type="1">
<info name="GPUModel" value="NVIDIA A100"/>
<info name="NVIDIAUUID" value="GPU-00000000-0000-0000-0000-000000000000"/>
</object>
<object type="OSDev" name="renderD128" osdev_type="1"/>
</object>
<object type="PCIDev" pci_busid="0000:1e:00.0" pci_type="0207 [15b3:101b] [0000:0000] 00" pci_link_speed="31.5">
<object type="OSDev" name="ib1" osdev_type="2"/>
<object type="OSDev" name="mlx5_1" osdev_type="3"/>
</object>
</object>
</object>
</object>
<object type="Package" os_index="1" cpuset="0x000000f0" complete_cpuset="0x000000f0" nodeset="0x00000002" complete_nodeset="0x00000002">
<info name="CPUModel" value="Example CPU"/>
<object type="NUMANode" os_index="1" cpuset="0x000000f0" complete_cpuset="0x000000f0" nodeset="0x00000002" complete_nodeset="0x00000002" local_memory="34359738368"/>
<object type="L3Cache" cpuset="0x000000f0" complete_cpuset="0x000000f0" nodeset="0x00000002" complete_nodeset="0x00000002" cache_size="8388608" depth="3" cache_linesize="64" cache_type="0">
<object type="Core" os_index="4" cpuset="0x00000010" complete_cpuset="0x00000010" nodeset="0x00000002" complete_nodeset="0x00000002">
<object type="PU" os_index="4" cpuset="0x00000010" complete_cpuset="0x00000010" nodeset="0x00000002" complete_nodeset="0x00000002"/>
</object>
<object type="Core" os_index="5" cpuset="0x00000020" complete_cpuset="0x00000020" nodeset="0x00000002" complete_nodeset="0x00000002">
<object type="PU" os_index="5" cpuset="0x00000020" complete_cpuset="0x00000020" nodeset="0x00000002" complete_nodeset="0x00000002"/>
</object>
<object type="Core" os_index="6" cpuset="0x00000040" complete_cpuset="0x00000040" nodeset="0x00000002" complete_nodeset="0x00000002">
<object type="PU" os_index="6" cpuset="0x00000040" complete_cpuset="0x00000040" nodeset="0x00000002" complete_nodeset="0x00000002"/>
</object>
<object type="Core" os_index="7" cpuset="0x00000080" complete_cpuset="0x00000080" nodeset="0x00000002" complete_nodeset="0x00000002">
<object type="PU" os_index="7" cpuset="0x00000080" complete_cpuset="0x00000080" nodeset="0x00000002" complete_nodeset="0x00000002"/>
</object>
</object>
<object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="0000:[80-8f]">
<object type="PCIDev" pci_busid="0000:81:00.0" pci_type="1200 [1002:74a1] [0000:0000] 00" pci_link_speed="0">
<object type="OSDev" name="renderD129" osdev_type="1"/>
<object type="OSDev" name="rsmi0" osdev_type="1">
<info name="GPUModel" value="AMD Instinct MI300X"/>
<info name="AMDUUID" value="5d0c7e1a9b3f2468"/>
<info name="RSMIVRAMSize" value="201326592"/>
</object>
</object>
<object type="PCIDev" pci_busid="0000:82:00.0" pci_type="0380 [8086:0bda] [0000:0000] 00" pci_link_speed="0"/>
<object type="PCIDev" pci_busid="0000:83:00.0" pci_type="0200 [17db:0501] [0000:0000] 00" pci_link_speed="31.5">
<object type="OSDev" name="hsn0" osdev_type="2"/>
</object>
<object type="PCIDev" pci_busid="0000:84:00.0" pci_type="0b40 [1bcf:001c] [0000:0000] 00" pci_link_speed="0"/>
</object>
</object>
</object>
</topology>
