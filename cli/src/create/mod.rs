//! `skillway create`.

mod types;

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use serde_json::{Value, json};
use skillway_contracts::Contract;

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
            !["skill", "skillway", "health", "Health"].contains(&name.as_str()),
            "--name cannot be {name:?}, which the code itself uses"
        );
        self.domain.iter().try_for_each(|domain| identifier("--domain", domain))?;
        let (parameters, output) = (types::parameters(&self.input)?, Type::parse(&self.output)?);
        let contract = self.contract(&parameters, &output);
        let id = Contract::from_value(contract.clone())?.id().to_string();
        let callable = if self.domain.is_some() { &id } else { name };
        let example = Value::from_iter(
            parameters.iter().map(|parameter| (parameter.name.clone(), parameter.kind.example())),
        )
        .to_string();

        let (mut files, code) = match self.lang {
            Language::Python => (self.python(&parameters, &output), format!("The function and its health check are in `{name}.py`.")),
            Language::Rust => (self.rust(&id, &parameters, &output)?, format!("The function and its health check are in `{name}/src/main.rs`.")),
            Language::Http => (Vec::new(), "There is no code: the contract holds the URL, and the one that its health check asks.".into()),
        };
        let effect = contract["effect"].as_str().unwrap_or_default();
        let values = [
            ("name", name.as_str()),
            ("callable", callable),
            ("example", &example),
            ("where", &code),
            ("effect", effect),
        ];
        let readme = if self.out.join("README.md").exists() {
            format!("{name}.README.md")
        } else {
            "README.md".into()
        };
        let scenario = format!(
            "format: 1\nskill: {id}\nscenarios:\n  - name: answers a typical call\n    arguments: {example}\n    expect: {{ok: true}}\n"
        );
        files.push((format!("{name}.contract.json"), format!("{contract:#}\n")));
        files.extend([
            (format!("{name}.scenario.yaml"), scenario),
            (readme, fill(include_str!("templates/README.md.txt"), &values)),
        ]);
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

    fn contract(&self, parameters: &[Parameter], output: &Type) -> Value {
        let required: Vec<&String> = parameters
            .iter()
            .filter(|p| !matches!(p.kind, Type::Optional(_)))
            .map(|p| &p.name)
            .collect();
        let properties = Value::from_iter(
            parameters.iter().map(|parameter| (parameter.name.clone(), parameter.kind.schema())),
        );
        let mut contract = json!({
            "domain": self.domain.as_deref().unwrap_or("default"), "name": self.name, "version": "1.0.0",
            "effect": if self.lang == Language::Http { "read" } else { "write" },
            "input_schema": {"type": "object", "properties": properties, "required": required}, "output_schema": output.schema(),
        });
        if self.lang == Language::Http {
            let url = self
                .url
                .clone()
                .unwrap_or_else(|| format!("${{{}_URL}}", self.name.to_uppercase()));
            contract["description"] =
                "Say here what this does and returns. Models choose skills by this text.".into();
            contract["endpoints"] = json!([{"method": "GET", "url": url, "timeout_ms": 5000}]);
            // A URL with holes cannot be asked without arguments.
            if !url.replace("${", "").contains('{') {
                contract["endpoints"][0]["health"] = url.into();
            }
        }
        contract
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
            self.domain.as_ref().map(|domain| format!("domain=\"{domain}\", ")).unwrap_or_default();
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
        say(format_args!("wrote {name}"));
    }
    Ok(())
}
