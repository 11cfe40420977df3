//! The files that users write, as trees that keep each value's line.

mod json;
mod text;
mod tree;
mod yaml;

pub use json::parse as parse_json;
pub use text::{decode, read, read_up_to};
pub use tree::{DEEPEST, Kind, Node, is_typo, nearest};
pub use yaml::parse as parse_yaml;
