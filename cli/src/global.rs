//! The flags that every command takes, and the configuration that they choose.

use std::{env, path::PathBuf};

use clap::Args;
use towline_common::{
    model::text::{quote, some_of},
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
        let folder = || {
            let chosen = env::var_os("XDG_CONFIG_HOME")
                .map(PathBuf::from)
                .filter(|folder| folder.is_absolute());
            chosen.or_else(|| Some(env::home_dir()?.join(".config")))
        };
        // clap would refuse an empty variable as it does an empty flag, where by custom it is as good as unset.
        let variable = env::var_os("TOWLINE_CONFIG")
            .filter(|path| !path.is_empty())
            .map(PathBuf::from);
        let path = self
            .config
            .clone()
            .or(variable)
            .or_else(|| Some(folder()?.join("towline/config.yaml")));
        path.ok_or_else(|| {
            Error::failed("there is no home folder; name a configuration file with --config")
        })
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
        match self
            .context
            .clone()
            .unwrap_or_else(|| config.current_context.clone())
        {
            name if name.is_empty() => Err(Error::failed(
                "no context is chosen; run `towline config use-context NAME`",
            )),
            name => Ok((config, name)),
        }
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

pub(crate) fn context<'a>(config: &'a mut Config, name: &str) -> Result<&'a mut Context> {
    let known = if config.contexts.is_empty() {
        "none".into()
    } else {
        some_of(config.contexts.keys())
    };
    let missing = || {
        Error::Failed(format!(
            "there is no context {}; the configuration has {known}",
            quote(name)
        ))
    };
    config.contexts.get_mut(name).ok_or_else(missing)
}
