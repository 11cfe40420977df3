//! Amazon ECS's operations, a file for each subject.

mod agents;
mod attributes;
mod clusters;
mod definitions;
mod instances;
pub mod launching;
pub mod names;
pub mod networking;
pub mod parameters;
pub mod placement;
mod protection;
mod providers;
mod releases;
mod service_deployments;
pub mod services;
mod settings;
pub mod tags;
mod task_list;
mod task_sets;
pub mod tasks;
pub mod views;

use aws::ecs::*;

use super::handler::{Route, Untyped};

pub fn routes() -> Vec<Route> {
    vec![
        Route::to::<CreateCluster>(),
        Route::to::<DescribeClusters>(),
        Route::to::<ListClusters>(),
        Route::to::<UpdateCluster>(),
        Route::to::<UpdateClusterSettings>(),
        Route::to::<DeleteCluster>(),
        Route::to::<CreateCapacityProvider>(),
        Route::to::<DescribeCapacityProviders>(),
        Route::to::<UpdateCapacityProvider>(),
        Route::to::<DeleteCapacityProvider>(),
        Route::to::<PutClusterCapacityProviders>(),
        Route::to::<Untyped<RegisterTaskDefinition>>(),
        Route::to::<Untyped<DescribeTaskDefinition>>(),
        Route::to::<ListTaskDefinitions>(),
        Route::to::<ListTaskDefinitionFamilies>(),
        Route::to::<DeregisterTaskDefinition>(),
        Route::to::<DeleteTaskDefinitions>(),
        Route::to::<RunTask>(),
        Route::to::<StartTask>(),
        Route::to::<StopTask>(),
        Route::to::<DescribeTasks>(),
        Route::to::<ListTasks>(),
        Route::to::<ExecuteCommand>(),
        Route::to::<CreateService>(),
        Route::to::<DescribeServices>(),
        Route::to::<ListServices>(),
        Route::to::<ListServicesByNamespace>(),
        Route::to::<UpdateService>(),
        Route::to::<DeleteService>(),
        Route::to::<ListServiceDeployments>(),
        Route::to::<DescribeServiceDeployments>(),
        Route::to::<DescribeServiceRevisions>(),
        Route::to::<StopServiceDeployment>(),
        Route::to::<ContinueServiceDeployment>(),
        Route::to::<CreateTaskSet>(),
        Route::to::<DescribeTaskSets>(),
        Route::to::<UpdateTaskSet>(),
        Route::to::<UpdateServicePrimaryTaskSet>(),
        Route::to::<DeleteTaskSet>(),
        Route::to::<GetTaskProtection>(),
        Route::to::<UpdateTaskProtection>(),
        Route::to::<DescribeContainerInstances>(),
        Route::to::<ListContainerInstances>(),
        Route::to::<UpdateContainerInstancesState>(),
        Route::to::<DeregisterContainerInstance>(),
        Route::to::<RegisterContainerInstance>(),
        Route::to::<DiscoverPollEndpoint>(),
        Route::to::<SubmitTaskStateChange>(),
        Route::to::<PutAttributes>(),
        Route::to::<DeleteAttributes>(),
        Route::to::<ListAttributes>(),
        Route::to::<TagResource>(),
        Route::to::<UntagResource>(),
        Route::to::<ListTagsForResource>(),
        Route::to::<PutAccountSetting>(),
        Route::to::<PutAccountSettingDefault>(),
        Route::to::<DeleteAccountSetting>(),
        Route::to::<ListAccountSettings>(),
    ]
}
