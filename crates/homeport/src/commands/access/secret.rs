use std::io::{BufRead, IsTerminal, Read, stdin};

use anyhow::{Result, anyhow, ensure};
use aws::client::CallError;
use aws::cluster::NOT_FOUND;
use aws::{homeport, secretsmanager as sm};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use rustix::termios::{self, LocalModes, OptionalActions};

use crate::cli::access::Secret;
use crate::commands::context::Context;
use crate::commands::in_plain_words;
use crate::commands::output::{printable, table, write_error};

const LARGEST_BYTES: usize = 64 << 10;

pub async fn secret(context: &Context, command: Secret) -> Result<()> {
    let out = context.out;
    match command {
        Secret::Set { name, role, raw } => {
            let stored = set(context, &name, read_value(raw)?).await?;
            for role in role {
                let granted = grant(context, &name, role).await;
                granted.map_err(|error| {
                    anyhow!("{name} is stored, but not granted: {}", in_plain_words(error))
                })?;
            }
            out.result(&stored, || out.say(stored.arn.as_deref().unwrap_or_default()));
        }
        Secret::Grant { name, role } => out.result(&grant(context, &name, role).await?, || {}),
        Secret::Ls => list(context).await?,
        Secret::Rm { name, force } => {
            let request = sm::DeleteSecretRequest {
                secret_id: name.clone(),
                force_delete_without_recovery: Some(force),
                ..Default::default()
            };
            let done = context.client.call::<sm::DeleteSecret>(&request).await?;
            let undo = if force {
                ""
            } else {
                " `aws secretsmanager restore-secret` undoes that for 30 days."
            };
            out.result(&done, || out.say(format!("Removed {name}.{undo}")));
        }
    }
    Ok(())
}

/// From a terminal it is one line, which is not shown.
fn read_value(is_raw: bool) -> Result<Vec<u8>> {
    let (mut input, mut value) = (stdin().lock().take(LARGEST_BYTES as u64 + 3), Vec::new());
    if stdin().is_terminal() {
        let usual = termios::tcgetattr(stdin())?;
        let mut silent = usual.clone();
        silent.local_modes.remove(LocalModes::ECHO);
        silent.local_modes.insert(LocalModes::ECHONL);
        termios::tcsetattr(stdin(), OptionalActions::Now, &silent)?;
        write_error("Value: ");
        let read = input.read_until(b'\n', &mut value);
        termios::tcsetattr(stdin(), OptionalActions::Now, &usual)?;
        read?;
    } else {
        input.read_to_end(&mut value)?;
    }
    if !is_raw && str::from_utf8(&value).is_ok() && value.pop_if(|last| *last == b'\n').is_some() {
        value.pop_if(|last| *last == b'\r');
    }
    ensure!(
        (1..=LARGEST_BYTES).contains(&value.len()),
        "give the value on standard input: it has 1 to {LARGEST_BYTES} bytes"
    );
    Ok(value)
}

async fn set(context: &Context, name: &str, value: Vec<u8>) -> Result<sm::CreateSecretResponse> {
    let (secret_string, secret_binary) = match String::from_utf8(value) {
        Ok(text) => (Some(text), None),
        Err(error) => (None, Some(BASE64.encode(error.as_bytes()))),
    };
    let put = sm::PutSecretValueRequest {
        secret_id: name.to_owned(),
        secret_string,
        secret_binary,
        ..Default::default()
    };
    match context.client.call::<sm::PutSecretValue>(&put).await {
        Ok(sm::PutSecretValueResponse { arn, name, version_id, .. }) => {
            Ok(sm::CreateSecretResponse { arn, name, version_id, ..Default::default() })
        }
        Err(CallError::Refused(error)) if error.code == NOT_FOUND => {
            let sm::PutSecretValueRequest { secret_id: name, secret_string, secret_binary, .. } =
                put;
            let create = sm::CreateSecretRequest {
                name,
                secret_string,
                secret_binary,
                ..Default::default()
            };
            Ok(context.client.call::<sm::CreateSecret>(&create).await?)
        }
        Err(other) => Err(other.into()),
    }
}

async fn grant(
    context: &Context,
    name: &str,
    role: String,
) -> Result<homeport::GrantSecretResponse> {
    let request = homeport::GrantSecretRequest { secret_id: name.to_owned(), role };
    let granted = context.client.call::<homeport::GrantSecret>(&request).await?;
    let new = if granted.is_role_new { "new " } else { "" };
    write_error(
        printable(&format!(
            "Tasks with the {new}executionRoleArn {} can read {name}.",
            granted.role_arn
        )) + "\n",
    );
    Ok(granted)
}

async fn list(context: &Context) -> Result<()> {
    let (mut all, mut request) = (Vec::new(), sm::ListSecretsRequest::default());
    loop {
        let page = context.client.call::<sm::ListSecrets>(&request).await?;
        all.extend(page.secret_list.into_iter().flatten());
        request.next_token = page.next_token;
        if request.next_token.is_none() {
            break;
        }
    }
    let rows = all.iter().map(|it| {
        [it.name.clone(), it.last_changed_date.map(|at| at.age()), it.arn.clone()]
            .map(Option::unwrap_or_default)
    });
    context.out.result(&all, || table(["SECRET", "CHANGED", "ARN"], rows));
    Ok(())
}
