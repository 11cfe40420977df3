//! `homeport token`, `user`, `secret`, `sealing-key`, `unknown` and `audit`.

mod audit;
mod secret;
mod token;
mod unknown;
mod user;

use anyhow::Result;
use aws::homeport;

use super::context::Context;
use super::output::count;
use crate::cli::access::{AccessCommand, SealingKey};
use crate::cli::user::Common;
use crate::data_dir::DataDir;

pub async fn dispatch(data: &DataDir, command: AccessCommand) -> Result<()> {
    let open = |common| Context::open(data, common);
    match command {
        AccessCommand::Token(it) => token::token(&open(&it.common)?, it.args.command).await,
        AccessCommand::User(it) => user::user(&open(&it.common)?, data, it.args.command).await,
        AccessCommand::Secret(it) => secret::secret(&open(&it.common)?, it.args.command).await,
        AccessCommand::Unknown(it) if names_cluster(&it.common) => {
            anyhow::bail!("unknown tasks are listed for every cluster: leave out --cluster")
        }
        AccessCommand::Unknown(it) => unknown::unknown(&open(&it.common)?, it.args.command).await,
        AccessCommand::Audit(it) if names_cluster(&it.common) => {
            anyhow::bail!("the audit log is of every cluster: leave out --cluster")
        }
        AccessCommand::Audit(it) => audit::audit(&open(&it.common)?, it.args).await,
        AccessCommand::SealingKey(it) => match it.args.command {
            SealingKey::Rotate => rotate(&open(&it.common)?).await,
        },
    }
}

fn names_cluster(common: &Common) -> bool {
    common.cluster.is_some() && std::env::var_os("HOMEPORT_CLUSTER").is_none()
}

async fn rotate(context: &Context) -> Result<()> {
    let done = context.client.call::<homeport::RotateSealingKey>(&Default::default()).await?;
    let values = count(done.resealed_count, "value");
    context.out.result(&done, || {
        context.out.say(format!(
            "Sealed {values} under a new key. Back it up: older backups need the old one."
        ));
    });
    Ok(())
}
