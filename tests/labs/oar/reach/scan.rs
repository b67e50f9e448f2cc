//! `scan` through OpenSSH.

use super::{
    super::rig::{cpuset, distinct},
    EIGHT, on_mariadb,
};
use crate::common::{cpus, site::Site};

/// n1 has hwmuster, and is this machine. n2 to n4 have only lstopo, which reads a file. n5 has neither. n6 is down.
const NODES: &str = r#"
for n in 1 2 3 4 5 6; do echo "127.0.1.$n n$n" >>/etc/hosts; done
mkdir -p -m 700 /root/.ssh
ssh-keygen -q -t ed25519 -N '' -f /root/.ssh/id_ed25519
cp /root/.ssh/id_ed25519.pub /root/.ssh/authorized_keys
ssh-keygen -q -t ed25519 -N '' -f host_key
echo "n? $(cat host_key.pub)" >/root/.ssh/known_hosts
echo 'echo Welcome' >/root/.bashrc
sshd="/usr/sbin/sshd -f /dev/null -h /scratch/host_key -o UsePAM=yes -o PidFile=none"
hide="mount -t tmpfs tmpfs /usr/local/bin"
$sshd -o ListenAddress=n1
unshare -m sh -ec "$hide; $sshd -o ListenAddress=n2 -o ListenAddress=n3 -o ListenAddress=n4 -o SetEnv=HWLOC_XMLFILE=/scratch/$1"
unshare -m sh -ec "$hide; mount --bind /dev/null /usr/bin/lstopo-no-graphics; $sshd -o ListenAddress=n5"
until [ "$(ss -Hltn 'sport = :22' | wc -l)" = 5 ]; do sleep 0.05; done
"#;

pub fn hosts_behind_a_real_sshd_get_jobs(release: &str) {
    let oar = on_mariadb(release);
    let site = Site::init(&oar.host, "--scheduler oar");
    oar.host.write("nodes.sh", NODES);
    oar.host.ok(&format!("bash -e nodes.sh {EIGHT}"));
    oar.host.write("hosts", "# the new rack\r\n\r\nn1\r\n  n6  # away for repair\r\nn[2-3]\r\n\r\nn5\r\nn2");

    let run = oar.host.run("hwmuster scan hosts --format json").exits(3).says("2 hosts could not be probed: n[5-6]");
    let run = run.says("n6: failed: ssh: connect to host n6 port 22: Connection refused");
    let reports = run.says("n5: failed: it has neither hwmuster nor lstopo").json();
    assert_eq!(reports[0], oar.host.run("hwmuster --probe --format json --node n1").json());
    assert_eq!(reports[2]["gpus"], site.report("n3", EIGHT)["gpus"]);

    // Three hosts through the printed commands, and one through the collector's store.
    oar.host.run("hwmuster scan hosts --format oar >add.sh").exits(3);
    oar.host.ok("sh add.sh");
    oar.host.run("echo n4 | hwmuster scan - --config site/collector.toml").exits(0).says("n4: written to OAR");
    let all = oar.resources("1 = 1");
    assert_eq!(["host", "core"].map(|level| distinct(&all, level).len()), [4, all.len()]);
    assert_eq!(distinct(&oar.resources("host <> 'n1'"), "gpu").len(), 24);
    for host in ["n3", "n4"] {
        let job = oar.submit(&format!("-p \"host = '{host}' AND gpudevice = '7'\" -l /gpu=1"));
        assert_eq!(cpuset(&oar.granted(job)), cpus("19,21,23"));
    }
}
