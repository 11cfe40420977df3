use crate::named_enum;

named_enum! {
    /// Where a task or a container is. It only ever moves forwards, in this order.
    Status {
        Pending = "PENDING",
        Running = "RUNNING",
        Stopping = "STOPPING",
        Stopped = "STOPPED",
    }
}

named_enum! {
    DesiredStatus {
        Running = "RUNNING",
        Stopped = "STOPPED",
    }
}

named_enum! {
    StopCode {
        TaskFailedToStart = "TaskFailedToStart",
        EssentialContainerExited = "EssentialContainerExited",
        UserInitiated = "UserInitiated",
        ServiceSchedulerInitiated = "ServiceSchedulerInitiated",
        TerminationNotice = "TerminationNotice",
SpotInterruption = "SpotInterruption",
    }
}

named_enum! {
    /// Every host takes the first two, and those of the pool the third.
    LaunchType {
        Ec2 = "EC2",
        External = "EXTERNAL",
        Fargate = "FARGATE",
    }
}

named_enum! {
    /// Of several, the greatest describes them all.
    #[derive(Default)]
    HealthStatus {
        Healthy = "HEALTHY",
        #[default]
        Unknown = "UNKNOWN",
        Unhealthy = "UNHEALTHY",
    }
}
