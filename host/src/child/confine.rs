//! Holds a child, and all that it starts, to declared paths, with Linux's Landlock.

use std::io;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use tokio::process::{Child, Command};

use super::Launch;

/// What any program needs in order to start. Most of `/etc` is left out, since secrets live there.
const SYSTEM: [&str; 21] = [
    "/usr",
    "/lib",
    "/lib64",
    "/bin",
    "/sbin",
    "/proc",
    "/sys",
    "/dev/urandom",
    "/dev/random",
    "/dev/zero",
    "/etc/alternatives",
    "/etc/ld.so.cache",
    "/etc/localtime",
    "/etc/hosts",
    "/etc/resolv.conf",
    "/etc/nsswitch.conf",
    "/etc/ssl/certs",
    "/etc/ssl/openssl.cnf",
    "/etc/pki/tls/certs",
    "/etc/pki/ca-trust",
    "/etc/mime.types",
];

const PYTHON_PATHS: &str = "\
import importlib.util, sys
sys.path[:] = [entry for entry in sys.path if entry]
sdk = importlib.util.find_spec('skillway')
print(sys.prefix, sys.base_prefix, *sys.path, *(sdk.submodule_search_locations if sdk else []), sep='\\n')";

/// Besides these, a child may read its own folder, its interpreter and the system's programs.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Confinement {
    read: Vec<PathBuf>,
    write: Vec<PathBuf>,
    /// Whether it may make TCP connections.
    network: bool,
    /// Whether a kernel that cannot enforce this is a reason not to start.
    required: bool,
}

impl Default for Confinement {
    fn default() -> Self {
        Self { read: Vec::new(), write: Vec::new(), network: true, required: true }
    }
}

/// The program itself, and for Python whatever it imports from.
fn installation(program: &Path) -> Vec<PathBuf> {
    let on_path = || {
        std::env::split_paths(&std::env::var_os("PATH")?)
            .map(|dir| dir.join(program))
            .find(|path| path.is_file())
    };
    let program = if program.is_absolute() { Some(program.to_owned()) } else { on_path() };
    let mut paths = Vec::from_iter(program.clone());
    if let Some(python) = program.filter(|it| {
        it.file_name().is_some_and(|name| name.to_string_lossy().starts_with("python"))
    }) {
        let asked = std::process::Command::new(&python)
            .args(["-c", PYTHON_PATHS])
            .current_dir("/")
            .output();
        paths.extend(
            String::from_utf8_lossy(&asked.map(|it| it.stdout).unwrap_or_default())
                .lines()
                .map(PathBuf::from),
        );
        // A version manager's launcher is a script, which needs the rest of that manager.
        paths.extend(
            python
                .parent()
                .filter(|dir| dir.ends_with("shims"))
                .and_then(Path::parent)
                .map(PathBuf::from),
        );
    }
    paths
}

impl Confinement {
    /// With its paths taken from `folder`, and not from the child's own.
    pub(crate) fn starting_at(mut self, folder: &Path) -> Self {
        self.read.iter_mut().chain(&mut self.write).for_each(|path| *path = folder.join(&path));
        self
    }

    /// Landlock binds a thread and what it starts, so the child is started from a thread of its own.
    pub(super) fn spawn(
        &self,
        name: &str,
        launch: &Launch,
        command: &mut Command,
    ) -> io::Result<Child> {
        let within = |paths: &[PathBuf]| {
            paths.iter().map(|path| launch.folder.join(path)).collect::<Vec<_>>()
        };
        let (mut read, mut write) = (within(&self.read), within(&self.write));
        if let Some(missing) = read.iter().chain(&write).find(|path| !path.exists()) {
            return Err(io::Error::other(format!(
                "confine names {}, which does not exist",
                missing.display()
            )));
        }
        read.extend(
            SYSTEM
                .iter()
                .map(PathBuf::from)
                .chain([launch.folder.clone()])
                .chain(installation(command.as_std().get_program().as_ref())),
        );
        write.push("/dev/null".into());
        let runtime = tokio::runtime::Handle::current();
        let start = || {
            match restrict(&read, &write, self.network) {
                Ok(()) => {}
                Err(why) if self.required => {
                    return Err(io::Error::other(format!(
                        "it must be confined, but {why}; with required = false it would run all the same"
                    )));
                }
                Err(why) => tracing::warn!("{name} is NOT confined: {why}"),
            }
            let _inside = runtime.enter();
            command.spawn()
        };
        std::thread::scope(|scope| scope.spawn(start).join())
            .unwrap_or_else(|_| Err(io::Error::other("confining it failed")))
    }
}

#[cfg(target_os = "linux")]
fn restrict(read: &[PathBuf], write: &[PathBuf], may_connect: bool) -> Result<(), String> {
    use landlock::{
        ABI, Access, AccessFs, AccessNet, CompatLevel, Compatible, Ruleset, RulesetAttr,
        RulesetCreatedAttr, Scope, path_beneath_rules,
    };

    use rustix::thread::{CapabilitySet, capabilities, set_capabilities};
    // Before the third version, any file could still be truncated.
    let rules = Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(ABI::V3));
    let mut rules = rules.map_err(|_| "this kernel has no Landlock, or is older than Linux 6.2")?;
    if !may_connect {
        rules = rules
            .handle_access(AccessNet::ConnectTcp)
            .map_err(|_| "only Linux 6.7 and later can keep it off the network")?;
    }
    let apply = || {
        let rules = rules
            .set_compatibility(CompatLevel::BestEffort)
            .scope(Scope::from_all(ABI::V6))?
            .create()?;
        rules
            .add_rules(path_beneath_rules(read, AccessFs::from_read(ABI::V3)))?
            .add_rules(path_beneath_rules(write, AccessFs::from_all(ABI::V3)))?
            .restrict_self()
    };
    apply().map_err(|error| format!("Landlock failed: {error}"))?;
    // Root's capabilities reach past Landlock, into this process's own environment for one.
    let give_up = || {
        let mut held = capabilities(None)?;
        for set in [&mut held.effective, &mut held.permitted, &mut held.inheritable] {
            *set &= CapabilitySet::DAC_OVERRIDE;
        }
        set_capabilities(None, held)
    };
    give_up().map_err(|error| format!("its capabilities cannot be dropped: {error}"))
}

#[cfg(not(target_os = "linux"))]
fn restrict(_: &[PathBuf], _: &[PathBuf], _: bool) -> Result<(), String> {
    Err("only Linux has Landlock".into())
}
