//! `skillway create`.

mod types;

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use serde_json::{Value, json};
use skillway_contracts::{Contract, SkillId};

use crate::Verdict;
use crate::output::say;
use types::{Parameter, Type, identifier};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Language {
    Python,
    Rust,
    Http,
}

#[derive(clap::Args)]
pub(crate) struct Create {
    /// The skill's name, such as get_user_profile
    #[arg(long, env = "SKILLWAY_NAME")]
    name: String,
    /// The first half of its id
    #[arg(long, env = "SKILLWAY_DOMAIN")]
    domain: Option<String>,
    /// Its arguments, as in "user_id: str, limit: int | None"; may be repeated
    #[arg(long, env = "SKILLWAY_INPUT", value_name = "NAME: TYPE")]
    input: Vec<String>,
    /// The type of its result
    #[arg(long, env = "SKILLWAY_OUTPUT", value_name = "TYPE", default_value = "dict")]
    output: String,
    /// What to write it in; http needs no code
    #[arg(long, env = "SKILLWAY_LANG", default_value = "python")]
    lang: Language,
    /// For http: the URL to GET; by default it is read from NAME_URL where the worker runs
    #[arg(long, env = "SKILLWAY_URL", hide_env_values = true)]
    url: Option<String>,
    /// For rust: the skill-worker folder of the Skillway source, if this was not built from it
    #[arg(long, env = "SKILLWAY_SDK", value_name = "DIR")]
    sdk: Option<PathBuf>,
    /// The folder to write to
    #[arg(long, env = "SKILLWAY_OUT", value_name = "DIR", default_value = ".")]
    out: PathBuf,
}

type Files = Vec<(String, String)>;

fn fill(template: &str, values: &[(&str, &str)]) -> String {
    values
        .iter()
        .fold(template.into(), |text, (key, value)| text.replace(&format!("{{{{{key}}}}}"), value))
}

impl Create {
    pub(crate) fn run(self) -> Verdict {
        let name = &self.name;
        identifier("--name", name)?;
        ensure!(
            !["skill", "skillway", "health"].contains(&name.as_str()),
            "--name cannot be {name:?}, which the code itself uses"
        );
        self.domain.iter().try_for_each(|domain| identifier("--domain", domain))?;
        let (parameters, output) = (types::parameters(&self.input)?, Type::parse(&self.output)?);
        let id = SkillId::new(self.domain.as_deref().unwrap_or("default"), name)?.to_string();
        let callable = if self.domain.is_some() { &id } else { name };
        let example = Value::from_iter(
            parameters.iter().map(|parameter| (parameter.name.clone(), parameter.kind.example())),
        )
        .to_string();

        let mut files = match self.lang {
            Language::Python => self.python(&parameters, &output),
            Language::Rust => self.rust(&id, &parameters, &output)?,
            Language::Http => self.http(&parameters, &output)?,
        };
        let values = [("id", id.as_str()), ("example", &example)];
        files.push((
            format!("{name}.scenario.yaml"),
            fill(include_str!("templates/scenario.yaml.txt"), &values),
        ));
        write_all(&self.out, &files)?;

        let setting = if self.lang == Language::Http && self.url.is_none() {
            format!("{}_URL=https://… ", name.to_uppercase())
        } else {
            String::new()
        };
        let folder = if self.out == Path::new(".") {
            String::new()
        } else {
            format!(" {}", self.out.display())
        };
        say(format_args!(
            "\nRun it:   {setting}skillway dev{folder}\nCall it:  skillway call {callable} '{example}'\nTest it:  {setting}skillway test{folder}"
        ));
        Ok(true)
    }

    fn http(&self, parameters: &[Parameter], output: &Type) -> anyhow::Result<Files> {
        let required: Vec<&String> = parameters
            .iter()
            .filter(|p| !matches!(p.kind, Type::Optional(_)))
            .map(|p| &p.name)
            .collect();
        let properties = Value::from_iter(
            parameters.iter().map(|parameter| (parameter.name.clone(), parameter.kind.schema())),
        );
        let from_variable = || format!("${{{}_URL}}", self.name.to_uppercase());
        let contract = json!({
            "domain": self.domain.as_deref().unwrap_or("default"),
            "name": self.name,
            "version": "1.0.0",
            "description": "Say here what this does and returns. Models choose skills by this text.",
            "effect": "read",
            "input_schema": {"type": "object", "properties": properties, "required": required},
            "output_schema": output.schema(),
            "endpoints": [{"method": "GET", "url": self.url.clone().unwrap_or_else(from_variable), "timeout_ms": 5000}],
        });
        Contract::from_value(contract.clone())?;
        Ok(vec![(format!("{}.contract.json", self.name), format!("{contract:#}\n"))])
    }

    fn python(&self, parameters: &[Parameter], output: &Type) -> Files {
        let declare = |Parameter { name, kind }: &Parameter| {
            format!(
                "{name}: {}{}",
                kind.python(),
                if matches!(kind, Type::Optional(_)) { " = None" } else { "" }
            )
        };
        let echo: Vec<String> =
            parameters.iter().map(|Parameter { name, .. }| format!("\"{name}\": {name}")).collect();
        let result = if *output == Type::Object {
            format!("{{{}}}", echo.join(", "))
        } else {
            output.example().to_string().replace("true", "True")
        };
        let domain =
            self.domain.as_ref().map(|domain| format!("domain=\"{domain}\"")).unwrap_or_default();
        let parameters = parameters.iter().map(declare).collect::<Vec<_>>().join(", ");
        let values = [
            ("name", self.name.as_str()),
            ("domain", &domain),
            ("parameters", &parameters),
            ("output", &output.python()),
            ("result", &result),
        ];
        // Files named like tests are not searched for skills.
        let file = if self.name.starts_with("test_") {
            format!("skill_{}.py", self.name)
        } else {
            format!("{}.py", self.name)
        };
        vec![(file, fill(include_str!("templates/skill.py.txt"), &values))]
    }

    fn rust(&self, id: &str, parameters: &[Parameter], output: &Type) -> anyhow::Result<Files> {
        let sdk = self
            .sdk
            .clone()
            .unwrap_or_else(|| Path::new(env!("CARGO_MANIFEST_DIR")).join("../skill-worker"));
        let sdk = sdk.canonicalize().context(
            "cannot find the Rust SDK; name the source's skill-worker folder with --sdk",
        )?;
        let fields: String = parameters
            .iter()
            .map(|Parameter { name, kind }| format!("    r#{name}: {},\n", kind.rust()))
            .collect();
        let result = match output {
            Type::Object => "Ok(serde_json::from_value(serde_json::to_value(arguments)?)?)",
            _ => "let _ = arguments;\n    Ok(Default::default())",
        };
        let (name, sdk) = (&self.name, json!(sdk).to_string());
        let values = [
            ("name", name.as_str()),
            ("id", id),
            ("parameters", &fields),
            ("output", &output.rust()),
            ("result", result),
            ("sdk", &sdk),
        ];
        Ok(vec![
            (format!("{name}/src/main.rs"), fill(include_str!("templates/main.rs.txt"), &values)),
            (format!("{name}/Cargo.toml"), fill(include_str!("templates/Cargo.toml.txt"), &values)),
            (
                format!("{name}/skills.toml"),
                format!("[programs.{name}]\ncommand = [\"cargo\", \"run\"]\n"),
            ),
        ])
    }
}

fn write_all(folder: &Path, files: &Files) -> anyhow::Result<()> {
    for (name, _) in files {
        ensure!(
            !folder.join(name).exists(),
            "{} is already there, so nothing was written",
            folder.join(name).display()
        );
    }
    for (name, text) in files {
        let path = folder.join(name);
        let written = std::fs::create_dir_all(path.parent().unwrap_or(folder))
            .and_then(|()| std::fs::write(&path, text));
        written.with_context(|| format!("cannot write {}", path.display()))?;
        say(format_args!("wrote {}", path.strip_prefix(".").unwrap_or(&path).display()));
    }
    Ok(())
}
