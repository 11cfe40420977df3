use anyhow::Result;
use aws::homeport;
use aws::sigv4::AccessKey;

use crate::cli::access::User;
use crate::commands::context::Context;
use crate::commands::output::write_error;
use crate::data_dir::DataDir;
use crate::env;

pub async fn user(context: &Context, data: &DataDir, command: User) -> Result<()> {
    let (cluster, out) = (context.cluster(), context.out);
    match command {
        User::Create { name, read_only, gateway, pass_role, host_access, .. } => {
            let request = homeport::AddUserRequest {
                name,
                access: match (read_only, gateway) {
                    (true, _) => "read-only",
                    (_, true) => "gateway",
                    _ => "deploy-only",
                }
                .to_owned(),
                cluster: cluster.named().filter(|name| !read_only || name != "default"),
                pass_roles: Some(pass_role),
                allow_host_access: Some(host_access),
            };
            let made = cluster.call::<homeport::AddUser>(request).await?;
            let (key, bundle) =
                (AccessKey::new(made.access_key_id, made.secret_access_key), env::ca_bundle(data));
            write_error(format!("Made {}. Its secret key is shown only now.\n", made.user_arn));
            if let Some(path) = &bundle {
                write_error(format!("On another machine it needs a copy of {path} too.\n"));
            }
            let mut variables =
                env::variables(made.server_url, key, context.client.region(), bundle);
            variables.extend(
                (!read_only && !gateway)
                    .then(|| ("HOMEPORT_CLUSTER", context.cluster_name.clone())),
            );
            env::export(variables, out.is_json)?;
        }
        User::Rm { name } => {
            let done = cluster
                .call::<homeport::RemoveUser>(homeport::RemoveUserRequest { name: name.clone() })
                .await?;
            out.result(&done, || out.say(format!("Removed {name}.")));
        }
    }
    Ok(())
}
