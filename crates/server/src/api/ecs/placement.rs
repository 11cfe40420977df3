//! Constraints, strategies and failures to place, on the wire.

use aws::ecs::{self, PlacementConstraintType, PlacementStrategyType};
use model::placement::{Constraint, MOST_CONSTRAINTS, MOST_STRATEGIES, Placement, Strategy};

use super::names::Names;
use super::parameters::check_batch;
use crate::api::errors::{Result, invalid};

pub fn read(
    given: Option<Vec<ecs::PlacementConstraint>>,
    strategy: Option<Vec<ecs::PlacementStrategy>>,
) -> Result<Placement> {
    Ok(Placement {
        constraints: constraints(given)?.unwrap_or_default(),
        strategies: strategies(strategy)?.unwrap_or_default(),
    })
}

pub fn constraints(
    given: Option<Vec<ecs::PlacementConstraint>>,
) -> Result<Option<Vec<Constraint>>> {
    each("placementConstraints", given, MOST_CONSTRAINTS, |constraint| {
        match (constraint.r#type, constraint.expression.filter(|text| !text.is_empty())) {
            (Some(PlacementConstraintType::MemberOf), Some(text)) => {
                Ok(Constraint::MemberOf(text.parse()?))
            }
            (Some(PlacementConstraintType::DistinctInstance), None) => {
                Ok(Constraint::DistinctInstance)
            }
            _ => Err(invalid(
                "A constraint is memberOf with an expression, or distinctInstance without.",
            )),
        }
    })
}

pub fn strategies(given: Option<Vec<ecs::PlacementStrategy>>) -> Result<Option<Vec<Strategy>>> {
    each("placementStrategy", given, MOST_STRATEGIES, |strategy| {
        let strategy = match (strategy.r#type, strategy.field.filter(|text| !text.is_empty())) {
            (Some(PlacementStrategyType::Random), None) => Strategy::Random,
            (Some(PlacementStrategyType::Binpack), Some(field)) => Strategy::Binpack(field),
            (Some(PlacementStrategyType::Spread), Some(field)) => Strategy::Spread(field),
            _ => {
                return Err(invalid(
                    "A strategy is binpack or spread with a field, or random without.",
                ));
            }
        };
        strategy.criterion()?;
        Ok(strategy)
    })
}

fn each<T, U>(
    name: &str,
    given: Option<Vec<T>>,
    most: usize,
    read: fn(T) -> Result<U>,
) -> Result<Option<Vec<U>>> {
    let Some(items) = given else { return Ok(None) };
    if !items.is_empty() {
        check_batch(name, &items, most)?;
    }
    items.into_iter().map(read).collect::<Result<_>>().map(Some)
}

pub fn show_constraint(constraint: &Constraint) -> ecs::PlacementConstraint {
    let (kind, expression) = match constraint {
        Constraint::DistinctInstance => (PlacementConstraintType::DistinctInstance, None),
        Constraint::MemberOf(test) => (PlacementConstraintType::MemberOf, Some(test.to_string())),
    };
    ecs::PlacementConstraint { r#type: Some(kind), expression }
}

pub fn show_strategy(strategy: &Strategy) -> ecs::PlacementStrategy {
    let (kind, field) = match strategy {
        Strategy::Random => (PlacementStrategyType::Random, None),
        Strategy::Binpack(field) => (PlacementStrategyType::Binpack, Some(field.clone())),
        Strategy::Spread(field) => (PlacementStrategyType::Spread, Some(field.clone())),
    };
    ecs::PlacementStrategy { r#type: Some(kind), field }
}

pub fn failure(names: &Names<'_>, failure: control::placement::Failure) -> ecs::Failure {
    ecs::Failure {
        arn: failure.instance.map(|id| names.instance_arn(id)),
        reason: Some(failure.reason.to_string()),
        detail: Some(failure.detail),
    }
}
