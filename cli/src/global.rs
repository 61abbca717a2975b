//! The flags that every command takes, and the configuration that they choose.

use std::{env, path::PathBuf};

use clap::Args;
use towline_common::{
    model::text::{list_some, quote},
    runtime::config::{Config, Context},
};

use crate::{
    args,
    client::Client,
    error::{Error, Result},
};

#[derive(Args)]
#[command(next_help_heading = "Global options")]
pub(crate) struct Global {
    /// The configuration file [default: ~/.config/towline/config.yaml] [env: TOWLINE_CONFIG]
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The context to use instead of the current one
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
    /// The workspace to use instead of the context's
    #[arg(short, long, global = true, value_parser = args::workspace_name)]
    pub(crate) workspace: Option<String>,
}

impl Global {
    pub(crate) fn config_path(&self) -> Result<PathBuf> {
        if let Some(path) = &self.config {
            return Ok(path.clone());
        }
        // clap would refuse an empty variable as it does an empty flag, where by custom it is as
        // good as unset.
        if let Some(path) = env::var_os("TOWLINE_CONFIG")
            && !path.is_empty()
        {
            return Ok(path.into());
        }
        let folder = config_home().ok_or_else(|| {
            Error::failed("there is no home folder; name a configuration file with --config")
        })?;
        Ok(folder.join("towline/config.yaml"))
    }

    /// The configuration, and the name of the context in use.
    pub(crate) fn load(&self) -> Result<(Config, String)> {
        let path = self.config_path()?;
        let Some(config) = Config::load(&path)? else {
            return Err(Error::Failed(format!(
                "there is no configuration at {}; point --config or TOWLINE_CONFIG at the broker's admin.yaml, \
                 or run `towline config set-context`",
                path.display()
            )));
        };
        let name = self
            .context
            .as_ref()
            .unwrap_or(&config.current_context)
            .clone();
        if name.is_empty() {
            return Err(Error::failed(
                "no context is chosen; run `towline config use-context NAME`",
            ));
        }
        Ok((config, name))
    }

    pub(crate) fn client(&self) -> Result<Client> {
        let (mut config, name) = self.load()?;
        Client::new(context(&mut config, &name)?, self.workspace.as_deref()).map_err(|problem| {
            let advice = "change it with `towline config set-context`";
            Error::Failed(format!(
                "context {} cannot be used: {problem}; {advice}",
                quote(&name)
            ))
        })
    }
}

fn config_home() -> Option<PathBuf> {
    match env::var_os("XDG_CONFIG_HOME").map(PathBuf::from) {
        Some(folder) if folder.is_absolute() => Some(folder),
        _ => Some(env::home_dir()?.join(".config")),
    }
}

/// The context of this name, or an error that lists those there are.
pub(crate) fn context<'a>(config: &'a mut Config, name: &str) -> Result<&'a mut Context> {
    let known = if config.contexts.is_empty() {
        "none".into()
    } else {
        list_some(config.contexts.keys())
    };
    let missing = || {
        Error::Failed(format!(
            "there is no context {}; the configuration has {known}",
            quote(name)
        ))
    };
    config.contexts.get_mut(name).ok_or_else(missing)
}
