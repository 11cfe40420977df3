types!(policy, target);

const TARGET: &str = "ResourceId ScalableDimension ServiceNamespace";
