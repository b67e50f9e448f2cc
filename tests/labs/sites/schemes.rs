//! The site's names and wording, on which its users' requests rely.

use crate::{
    changes::{
        cluster::{Cluster, healthy},
        rigs::Rig,
    },
    common::{host::Host, site::CONFIG},
    gridengine::rig::Cell,
    oar::rig::{Oar, distinct},
    slurm::rig::{CONF, GPU_NODE, Slurm},
};

pub fn the_sites_complexes_and_wording_stay(cell: &Cell) {
    let complexes = "'gpu gpu BOOL == YES NO 0 0' 'ngpus ng INT <= YES JOB 0 0' 'gputype gt RESTRING == YES NO NONE 0'";
    cell.host.ok(&format!("(qconf -sc; printf '%s\\n' {complexes}) >table; qconf -Mc table"));
    cell.host.ok("qconf -mattr exechost complex_values gpu=true,ngpus=2,gputype=A100,h_vmem=7G n1");
    let mut cluster = Cluster::init(cell, "");
    let proposed = cell.host.read(CONFIG);
    assert!(proposed.contains("gpu = \"ngpus\"\ngpu_model = \"gputype\""), "{proposed}");

    cell.host.write(CONFIG, proposed.replace("gpu = \"ngpus\"", ""));
    cluster.site.start();
    cluster.report("n1", &healthy("n1"));
    cluster.site.admin("apply").exits(1).says("gpu = \"ngpus\"");
    assert_eq!(cell.values("n1").len(), 4);

    cell.host.write(CONFIG, proposed);
    let site = &cluster.site;
    site.admin("apply");
    cluster.report("n2", &healthy("n2"));
    site.wait_synced(&["n1", "n2"]);
    site.admin("apply");
    for node in ["n1", "n2"] {
        cluster.gpu_of(node, cell.submit(&format!("-l ngpus=1,gputype=A100,hostname={node}")));
    }
    site.admin("plan")
        .exits(3)
        .says("n1: matches")
        .says("it lacks gpu and h_vmem, which all hosts of its kind have (n1)");
    cell.host.ok("qconf -mattr exechost complex_values gpu=true,h_vmem=6G n2");
    site.admin("plan").exits(0);
}

pub fn a_new_rack_continues_the_scheme_of_its_like(oar: &Oar) {
    oar.host.ok("oarproperty -c -a host -a gpu_model -a rack; oarproperty -a cpu -a core -a gpu -a gpudevice");
    oar.sql(
        "INSERT INTO resources (network_address, host, state_num, cpu, core, cpuset, gpu, gpudevice, gpu_model, rack) VALUES
         ('n1', 'n1', 1, 1, 1, '0', 1, 0, 'A100', 'b2'), ('n1', 'n1', 1, 2, 2, '1', 2, 1, 'A100', 'b2'),
         ('n9', 'n9', 1, 3, 3, '0', NULL, -1, 'none', 'b1')",
    );
    let mut cluster = Cluster::init(oar, "");
    cluster.site.start();
    let site = &cluster.site;
    // The hand-made hosts have not reported yet, and the site's word counts before the setting.
    oar.host.ok(&format!("sed -i 's/^model_form = .*/model_form = \"full\"/' {CONFIG}"));
    cluster.report("n2", &healthy("n2"));
    site.push("n3", "only-threads.xml");
    cluster.report("n1", &healthy("n1"));
    site.wait_synced(&["n1", "n2", "n3"]);
    cluster.gpu_of("n2", oar.submit("-p \"gpu_model = 'A100' AND host = 'n2'\" -l /gpu=1"));
    oar.granted(oar.submit("-p \"gpudevice = -1 AND gpu_model = 'none' AND host = 'n3'\" -l /core=1"));
    site.admin("plan").exits(3).says("it lacks rack, which all hosts of its kind have (n1)");
    cluster.agent("n2", &healthy("n2"), "--wait-synced").exits(0);
    oar.host.ok("oarnodesetting -h n2 -h n3 -p rack=b3");

    // What a hand-made host lacks is offered, and written only by `apply`, under a running job too.
    let running = Rig::submit(oar, "n1");
    oar.granted(running);
    site.admin("plan").exits(0).says("n1: matches").says("gpu_mem: NULL -> '40960'");
    assert_eq!(distinct(&oar.of_host("n1"), "gpu_mem"), [String::new()].into());
    site.admin("apply").exits(0);
    cluster.gpu_of("n1", oar.submit("-p \"gpu_model = 'A100' AND gpu_mem > 4000 AND host = 'n1'\" -l /gpu=1"));
    assert_eq!(
        (oar.state(running).as_str(), distinct(&oar.of_host("n1"), "hwmuster")),
        ("Running", ["".into()].into())
    );
    site.admin("plan").exits(0).says("Nothing to change");
}

pub fn the_gpu_type_is_continued_and_what_a_node_lacks_is_named(host: &Host) {
    let line = "NodeName=n1 Sockets=2 CoresPerSocket=8 ThreadsPerCore=2 Gres=gpu:fermi:4 Features=ib";
    let theirs = format!("{line}\nPartitionName=old Nodes=n1\n");
    host.write(CONF, host.read(CONF) + &theirs);
    let slurm = Slurm::start(host);
    slurm.plug_in("n1", GPU_NODE);
    slurm.bring_up(&["n2"], GPU_NODE);
    slurm.given(slurm.submit("-w n2 --gres=gpu:fermi:1"));
    let lacking = "it lacks the feature ib and the partition old, which all hosts of its kind have (n1)";
    slurm.site.admin("plan n2").exits(3).says(lacking);
    slurm.site.configure("[[policy]]\nhosts = 'n2'\nunlike_others = true");
    slurm.site.admin("plan n2").exits(0);

    // The type stays when the site hands its last node over.
    host.write(CONF, host.read(CONF).replace(&theirs, ""));
    slurm.site.admin("apply");
    slurm.wait_for_state("n1", "IDLE");
    slurm.bring_up(&["n1", "n3"], GPU_NODE);
    ["n1", "n3"].iter().for_each(|node| _ = slurm.given(slurm.submit(&format!("-w {node} --gres=gpu:fermi:1"))));
    slurm.site.admin("plan").exits(0);
}
