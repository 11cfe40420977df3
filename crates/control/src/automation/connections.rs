//! Connections. Each one's credentials are in the vault, under its id.

use model::Name;
use model::automation::Connection;
use model::capacity::Ec2Tags;

use crate::vault::{self, Seal};
use crate::{Result, Tx};

pub const EXISTS: &str = "ResourceAlreadyExistsException";

pub fn put(
    tx: &mut Tx<'_>,
    seal: &dyn Seal,
    (id, is_new): (&Name, bool),
    own: Connection,
    credentials: &[u8],
) -> Result<()> {
    match is_new {
        true => super::create(tx, id, Ec2Tags::new(), own, EXISTS)?,
        false => super::replace(tx, id, own)?,
    }
    vault::put(tx, seal, id, credentials)
}

pub fn delete(tx: &mut Tx<'_>, id: &Name) -> Result<()> {
    vault::remove(tx, id);
    super::delete::<Connection>(tx, id)
}
