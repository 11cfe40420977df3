//! What every page is made of.
//!
//! An element with `data-live` and an id is replaced as the page refreshes itself, so none holds a
//! field that a user types in.

use aws::EpochSeconds;
use maud::{DOCTYPE, Markup, html};

use crate::{PATH, Visit};

const SECTIONS: [(&str, &str); 7] = [
    ("services", "Services"),
    ("tasks", "Tasks"),
    ("hosts", "Hosts"),
    ("capacity", "Capacity"),
    ("scaling", "Scaling"),
    ("schedules", "Schedules"),
    ("stacks", "Stacks"),
];

pub fn document(title: &str, navigation: Markup, content: Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · Homeport" }
                link rel="stylesheet" href={ (PATH) "/console.css" };
                link rel="icon" href={ (PATH) "/icon.svg" };
                script defer src={ (PATH) "/console.js" } {}
            }
            body {
                a .skip href="#content" { "Skip to content" }
                header {
                    a .brand href=(PATH) { img src={ (PATH) "/icon.svg" } alt=""; "Homeport" }
                    (navigation)
                }
                p #stale role="status" hidden { "The server is not answering. This page may be out of date." }
                main #content { (content) }
            }
        }
    }
}

impl Visit<'_> {
    pub fn url(&self, section: &str, id: &str) -> String {
        format!("{PATH}/clusters/{}/{section}/{id}", self.cluster.name)
            .trim_end_matches('/')
            .to_owned()
    }

    pub fn page(&self, section: &str, title: &str, content: Markup) -> Markup {
        let navigation = html! {
            @if !self.cluster.name.is_empty() {
                span .cluster { (self.cluster.name) }
                nav aria-label="Cluster" {
                    @for (path, label) in SECTIONS {
                        a href=(self.url(path, "")) aria-current=[(path == section).then_some("page")] { (label) }
                    }
                }
            }
            form method="post" action={ (PATH) "/sign-out" } {
                input type="hidden" name="token" value=(self.form_token);
                button .quiet { "Sign out" }
            }
        };
        document(title, navigation, content)
    }

    pub fn problem(&self, message: &str) -> Markup {
        self.page(
            "",
            "Problem",
            html! { h1 { "That did not work" } section { p role="alert" { (message) } } },
        )
    }

    /// It is posted to the page that it is on.
    pub fn form(&self, action: &str, question: Option<&str>, content: Markup) -> Markup {
        html! {
            form method="post" data-confirm=[question] {
                input type="hidden" name="token" value=(self.form_token);
                input type="hidden" name="action" value=(action);
                (content)
            }
        }
    }

    pub fn search(&self, hint: &str, more: Markup) -> Markup {
        html! {
            form .search role="search" {
                input type="search" name="q" value=(self.query.text("q")) placeholder=(hint) aria-label=(hint);
                (more)
                button { "Filter" }
            }
        }
    }

    pub fn pager(&self, next: Option<String>) -> Markup {
        let link = |after: &str| {
            let kept = self.query.0.iter().filter(|(name, _)| *name != "after");
            let mut query = form_urlencoded::Serializer::new(String::new());
            format!("?{}", query.extend_pairs(kept).append_pair("after", after).finish())
        };
        html! {
            nav .pager aria-label="Pages" {
                @if self.query.given("after").is_some() { a href=(link("")) { "First page" } }
                @if let Some(next) = next { a rel="next" href=(link(&next)) { "Next page" } }
            }
        }
    }
}

/// On a phone each row is a card, whose cells carry their headings.
pub fn table<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [Markup; N]>,
    empty: Markup,
) -> Markup {
    let rows: Vec<_> = rows.into_iter().collect();
    html! {
        @if rows.is_empty() { p .empty { (empty) } } @else {
            table {
                thead { tr { @for heading in headings { th scope="col" { (heading) } } } }
                tbody { @for row in rows {
                    tr { @for (cell, heading) in row.into_iter().zip(headings) { td data-label=(heading) { (cell) } } }
                } }
            }
        }
    }
}

/// Those with no value are left out.
pub fn facts<const N: usize>(facts: [(&str, Markup); N]) -> Markup {
    html! { dl { @for (name, value) in facts { @if !value.0.is_empty() { div { dt { (name) } dd { (value) } } } } } }
}

pub fn badge(condition: &str) -> Markup {
    let tone = match condition.to_uppercase().as_str() {
        "ACTIVE" | "COMPLETED" | "DONE" | "HEALTHY" | "LEADER" | "RUNNING" | "STANDBY"
        | "STEADY" | "SUCCESSFUL" => "good",
        "DISCONNECTED" | "FAILED" | "SILENT" | "UNFIT" | "UNHEALTHY" => "bad",
        "DELETED" | "DISABLED" | "INACTIVE" | "STOPPED" | "UNKNOWN" => "over",
        "CREATE_COMPLETE" | "UPDATE_COMPLETE" => "good",
        other if other.ends_with("_FAILED") => "bad",
        _ => "busy",
    };
    html! { span .badge.(tone) { (condition.replace('_', " ").to_lowercase()) } }
}

pub fn ago(time: Option<EpochSeconds>) -> Markup {
    html! { @if let Some(time) = time { time datetime=(time.spelt()) title=(time.spelt()) { (time.age()) " ago" } } }
}

pub fn text(value: impl std::fmt::Display) -> Markup {
    html! { (value) }
}

pub fn optional(value: &Option<impl std::fmt::Display>) -> Markup {
    html! { @if let Some(value) = value { (value) } }
}

pub fn link(url: String, label: &str) -> Markup {
    html! { @if !label.is_empty() { a href=(url) { (label) } } }
}

pub fn meter((part, whole): (i32, i32), unit: &str) -> Markup {
    html! { span .meter { progress value=(part) max=(whole.max(1)) aria-hidden="true" {} span { (part) " / " (whole) (unit) } } }
}
