//! The page shows what `plan` does.

use itertools::Itertools;

use crate::{
    changes::{
        cluster::{Cluster, broken, healthy},
        rigs::{Rig, SlurmLab},
    },
    common::{
        host::Host,
        nvml::Gpu,
        site::{CONFIG, Site},
        wait_until,
    },
    modes::by_hand::ByHand,
    slurm::rig::{NODES_FILE, Slurm},
};

/// Without punctuation, in which the two views differ.
fn words(text: &str) -> String {
    format!(" {} ", text.split(|it: char| !it.is_alphanumeric()).filter(|word| !word.is_empty()).join(" "))
}

fn page(site: &Site, route: &str) -> String {
    let html = site.get(route).1;
    let text = html.split('<').filter_map(|piece| Some(piece.split_once('>')?.1)).join(" ");
    words(
        &text
            .split("&#")
            .map(|piece| piece.split_once(';').filter(|it| it.0.len() == 2).map_or(piece, |it| it.1))
            .join(" "),
    )
}

/// The lines of the node's plan that its page lacks, and those of the cluster's that the fleet's pages lack.
fn missing(site: &Site, node: &str) -> Vec<String> {
    let (whole, own) = (site.admin("plan").stdout, site.admin(&format!("plan {node}")).stdout);
    let of_cluster = whole.lines().skip_while(|line| *line != "cluster:").skip(1).take_while(|it| it.starts_with(' '));
    let of_node = own.split_once(&format!("\n{node}: ")).expect(&own).1.lines().filter(|it| !it.starts_with("Nothing"));
    let fleet = ["/attention", "/changes", "/warnings"].map(|route| page(site, route)).concat();
    let own_page = page(site, &format!("/nodes/{node}"));
    let own_page = own_page.split_once(" Topology ").map_or("", |(above, _)| above).to_owned() + " ";
    let is_missing = |(line, page): &(&str, &String)| {
        let line = match line.split_once("First seen ") {
            Some((text, time)) => format!("{text}First seen {}", time.replace(['T', 'Z'], " ")),
            None => (*line).into(),
        };
        !page.contains(&words(&line))
    };
    let lines = of_cluster.map(|line| (line, &fleet)).chain(of_node.map(|line| (line, &own_page)));
    lines.filter(is_missing).map(|(line, _)| line.into()).collect()
}

#[track_caller]
fn assert_agree(site: &Site, nodes: &[&str]) {
    for node in nodes {
        let mut last = Vec::new();
        wait_until(&format!("the page has the plan of {node}"), || {
            let before = std::mem::replace(&mut last, missing(site, node));
            if before != last {
                println!("the page of {node} lacks {last:#?}");
            }
            last.is_empty()
        });
    }
}

pub fn it_has_every_line_of_the_plan_in_every_mode(rig: &impl ByHand) {
    const NODES: [&str; 4] = ["n1", "n2", "n3", "n4"];
    let mut cluster = Cluster::on(rig, rig.describe("--mode audit"), "");
    cluster.site.start();
    let site = &cluster.site;
    let set_mode = |mode| rig.host().ok(&format!("sed -i 's/^mode = .*/mode = \"{mode}\"/' {CONFIG}"));
    NODES.iter().for_each(|node| cluster.report(node, &healthy(node)));
    // The node with the mistake gets a fault too.
    cluster.report("n2", &healthy("n2").with(0, Gpu::lose));
    site.admin("plan n2").exits(3).says("# fence mode would fence it").says("First seen");
    assert_agree(site, &NODES);

    set_mode("fence");
    cluster.wait_fenced("n2", "fault");
    site.admin("plan n4").exits(3).says("# write mode would ");
    assert_agree(site, &NODES);
    assert!(!page(site, "/nodes/n2").contains("fence mode would fence"));

    set_mode("write");
    site.configure("[[policy]]\ncores_per_gpu = 2");
    // Its exit status depends on whether the collector has made the cluster-wide changes yet.
    site.admin("plan n1").says("Lower cores_per_gpu");
    assert_agree(site, &NODES);
}

pub fn both_say_that_slurmctld_is_down_and_that_no_fence_is_set(rig: &SlurmLab) {
    let cluster = Cluster::init(rig, "").with(&["n1"]);
    let site = &cluster.site;
    rig.stop();
    cluster.report("n1", &broken("n1"));
    site.wait_for_log("cannot set its fence");
    let plan = site.admin("plan").exits(3).says("no answer from slurmctld").says("has no fence yet").stdout;
    assert!(!plan.contains("n1: fenced"), "{plan}");
    assert_agree(site, &["n1"]);
    assert!(page(site, "/groups").contains("No fence can be set or lifted no answer from slurmctld"));

    rig.start();
    cluster.wait_fenced("n1", "fault");
    wait_until("the page has the fence", || page(site, "/nodes/n1").contains(" fenced fault "));
    assert!(!page(site, "/nodes/n1").contains(" add fence "));

    rig.stop();
    site.admin("plan").says("n1: fenced (fault)").says("# its fence is as we last recorded it");
}

pub fn both_name_a_job_that_a_change_would_strand(rig: &SlurmLab) {
    let cluster = Cluster::init(rig, "").with(&["n1"]);
    cluster.gpu_of("n1", rig.submit("n1"));
    let job = rig.submit_for_two_gpus(Some("n1"));
    cluster.report("n1", &healthy("n1").with(0, Gpu::lose));
    cluster.site.admin("accept n1").exits(0);
    cluster.site.admin("plan").exits(3).says(&format!("! queued job {job} would have no node")).says("# not idle");
    assert_agree(&cluster.site, &["n1"]);
}

pub fn both_list_our_files_before_apply_makes_them(host: &Host) {
    const FILES: &str = "hwmuster-nodes.conf and hwmuster-gres.conf in";
    let mut slurm = Slurm::with_options(host, "--mode write");
    host.ok("rm -f /etc/slurm/hwmuster-*.conf");
    slurm.site.start();
    let site = &slurm.site;
    site.admin("plan").exits(3).says(&format!("+ {FILES}"));
    wait_until("the page lists the files", || site.get("/changes").1.contains(FILES));
    site.admin("apply").says(&format!("written to Slurm: + {FILES}"));
    host.ok(&format!("test -e {NODES_FILE}"));
    assert!(!site.admin("plan").stdout.contains(FILES));
    wait_until("the page lists them no more", || !site.get("/changes").1.contains(FILES));
}
