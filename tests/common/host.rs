//! A place to run commands: this machine with a scratch folder, or a lab.

use std::{
    fs,
    io::{BufRead, BufReader},
    path::PathBuf,
    process::{Child, Command, Stdio},
};

use tempfile::TempDir;

use super::wait_until;

const BINARY: &str = env!("CARGO_BIN_EXE_hwmuster");

pub enum Host {
    Local(TempDir),
    Lab { holder: Child, pid: u32 },
}

impl Host {
    pub fn local() -> Self {
        Self::Local(TempDir::new().unwrap())
    }

    /// A lab needs root, and its tree from `labs/make-roots.sh`.
    pub fn has_lab(kind: &str, release: &str) -> bool {
        let roots = PathBuf::from(std::env::var_os("HWMUSTER_LABS").unwrap_or("/var/cache/hwmuster-labs".into()));
        rustix::process::geteuid().is_root() && roots.join(format!("{kind}-{release}/.packages")).exists()
    }

    /// Starts `labs/KIND/start.sh` in a lab, which ends when this value is dropped or the test process dies.
    pub fn lab(kind: &str, release: &str, variables: &[(&str, &str)]) -> Self {
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/labs/lab.sh"));
        command.args([kind, release]).envs(variables.iter().copied()).env("HWMUSTER_BIN", BINARY);
        let mut holder = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut line = String::new();
        BufReader::new(holder.stdout.take().unwrap()).read_line(&mut line).unwrap();
        let lab = Self::Lab { holder, pid: line.trim().parse().expect("the lab did not start") };
        fs::create_dir(lab.file("")).unwrap();
        lab
    }

    /// The working directory of commands, as they see it.
    pub fn dir(&self) -> &str {
        match self {
            Self::Local(dir) => dir.path().to_str().unwrap(),
            Self::Lab { .. } => "/scratch",
        }
    }

    /// Where the test finds a file that commands know as `path`.
    pub fn file(&self, path: &str) -> PathBuf {
        let path = PathBuf::from(self.dir()).join(path);
        match self {
            Self::Local(_) => path,
            Self::Lab { pid, .. } => format!("/proc/{pid}/root{}", path.display()).into(),
        }
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.file(path)).unwrap_or_default()
    }

    pub fn write(&self, path: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.file(path), contents).unwrap();
    }

    /// A bash command line, in which `hwmuster` is the binary under test.
    pub fn command(&self, script: &str) -> Command {
        let mut command = Command::new("env");
        match self {
            Self::Local(dir) => {
                let bin = PathBuf::from(BINARY).with_file_name("");
                command.current_dir(dir).arg(format!("PATH={}:{}", bin.display(), std::env::var("PATH").unwrap()));
            }
            Self::Lab { pid, .. } => {
                command.args(["-i", "PATH=/usr/local/bin:/usr/sbin:/usr/bin", "HOME=/root", "LC_ALL=C.UTF-8"]);
                command.args(["nsenter", "-t", &pid.to_string(), "-m", "-n", "-p", "-i", "-u"]);
                command.args(["env", "-C", self.dir()]);
            }
        }
        command.args(["bash", "-o", "pipefail", "-ec", script]).stdin(Stdio::null());
        command
    }

    pub fn run(&self, script: &str) -> Run {
        let output = self.command(script).output().unwrap();
        Run {
            script: script.to_owned(),
            code: output.status.code(),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        }
    }

    /// The standard output of a script that must succeed.
    #[track_caller]
    pub fn ok(&self, script: &str) -> String {
        self.run(script).exits(0).stdout
    }

    /// Runs a script in a lab as the ordinary user.
    pub fn run_as_user(&self, script: &str) -> Run {
        self.run(&format!("cd /home/jobuser; runuser -u jobuser -- bash -ec {}", shlex::try_quote(script).unwrap()))
    }

    /// Starts one command in the background. Its output is appended to `NAME.log`.
    pub fn start(&self, name: &str, command: &str) -> Daemon<'_> {
        let pid_file = format!("{name}.pid");
        self.write(&pid_file, "");
        let child = self.command(&format!("echo $$ >{pid_file}; exec {command} >>{name}.log 2>&1")).spawn().unwrap();
        wait_until("the daemon has started", || self.read(&pid_file).ends_with('\n'));
        Daemon { host: self, child, pid: self.read(&pid_file).trim().parse().unwrap(), log: format!("{name}.log") }
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        if let Self::Lab { holder, .. } = self {
            // Waiting closes the holder's standard input, which ends the lab.
            holder.wait().unwrap();
        }
    }
}

#[derive(Debug, Default)]
pub struct Run {
    pub script: String,
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}\n{}{}", self.script, self.stdout, self.stderr);
        self
    }

    /// Asserts that the text is in standard output or standard error.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        let Self { script, stdout, stderr, .. } = &self;
        assert!(stdout.contains(text) || stderr.contains(text), "no {text:?} from {script}:\n{stdout}{stderr}");
        self
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:#?}"))
    }
}

/// A process that is killed when this value is dropped. Its log is printed if the test fails.
pub struct Daemon<'a> {
    host: &'a Host,
    child: Child,
    /// As the host's commands see it.
    pub pid: u32,
    log: String,
}

impl Daemon<'_> {
    pub fn log(&self) -> String {
        self.host.read(&self.log)
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        wait_until(&format!("{} holds {text:?}", self.log), || self.log().contains(text));
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub fn signal(&self, signal: &str) {
        self.host.run(&format!("kill -{signal} {}", self.pid));
    }

    /// Sends a signal and gives the exit status.
    pub fn end(&mut self, signal: &str) -> Option<i32> {
        if self.is_running() {
            self.signal(signal);
        }
        self.child.wait().unwrap().code()
    }
}

impl Drop for Daemon<'_> {
    fn drop(&mut self) {
        self.end("KILL");
        if std::thread::panicking() {
            eprintln!("--- {}\n{}", self.log, self.log());
        }
    }
}
