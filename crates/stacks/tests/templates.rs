//! Templates, as far as they can be judged with no server.
#![allow(clippy::unwrap_used)]

use expect_test::{Expect, expect};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use stacks::plan::Plan;
use stacks::template::{Fact, Inputs};

const EVERY_TYPE: &str = include_str!("../../../e2e/fixtures/every-type.yaml");
const HEAD: &str = "\
Transform: AWS::LanguageExtensions
Parameters: {Size: {Type: Number}, Names: {Type: CommaDelimitedList}}
Mappings: {Sizes: {'2': {Name: small, Ports: [80, 443]}}}
Conditions:
  Small: !Equals [!Ref Size, 2]
  Large: !Not [!Condition Small]
  Either: !Or [!Condition Large, !And [!Condition Small, !Equals [a, a]]]
Resources:
  Role: {Type: AWS::IAM::User}
  Own:
    Type: AWS::CDK::Metadata
    Properties:
      Analytics: ";

fn plan(text: &str) -> Result<Plan, String> {
    let parameters =
        [("Size", json!("2")), ("Names", json!(["a-1", "b"])), ("AWS::Region", json!("here"))];
    let facts = vec![
        (Fact::Export("vpc".into()), Ok(json!("vpc-1"))),
        (Fact::Export("none".into()), Err("No export named none found.".into())),
        (Fact::Reference("ssm:/a".into()), Ok(json!("stored"))),
        (Fact::All("AWS::EC2::AvailabilityZone::Name".into()), Ok(json!({"z1": {}, "z2": {}}))),
    ];
    let inputs =
        Inputs { parameters: parameters.map(|(key, it)| (key.to_owned(), it)).into(), facts };
    let mut plan = Plan::read(text, inputs, Default::default()).map_err(|it| it.message)?;
    std::mem::take(&mut plan.problems).into_result().map_err(|it| it.message).and(Ok(plan))
}

fn properties(plan: &Plan, name: &str) -> Value {
    let known = |name: &str, attribute: &str| match attribute {
        "CidrBlock" => Some("10.0.0.0/16".into()),
        _ => Some(format!("<{name}.{attribute}>").into()),
    };
    plan.specify(name, &known).unwrap().properties
}

fn refusal(text: &str, expected: Expect) {
    expected.assert_eq(&plan(text).err().unwrap());
}

#[test]
fn each_function_gives_what_cloudformations_does() {
    for (written, value) in [
        (
            "[012, 1.10, 1.5, true, '7', 2010-09-09]",
            json!(["012", "1.10", 1.5, true, "7", "2010-09-09"]),
        ),
        (
            "!Sub '${Role} ${ Role.Arn } ${!Kept} ${AWS::Region} ${'",
            json!("<Role.Ref> <Role.Arn> ${Kept} here ${"),
        ),
        ("!Sub ['${Size}${A}', {Size: big, A: !GetAtt [Role, Arn]}]", json!("big<Role.Arn>")),
        ("!Join [-, [a, !Ref AWS::NoValue, 3, !Select [1, !Split [/, x/y]]]]", json!("a-3-y")),
        ("!If [Either, {A: !If [Large, 1, !Ref AWS::NoValue]}, !ImportValue none]", json!({})),
        ("[ -, 'a -, b', a -]", json!(["-", "a -, b", "a -"])),
        ("!FindInMap [Sizes, !Ref Size, Ports]", json!([80, 443])),
        ("!FindInMap [Sizes, 9, Name, DefaultValue: none]", json!("none")),
        ("!Cidr [10.0.0.0/24, 2, 5]", json!(["10.0.0.0/27", "10.0.0.32/27"])),
        ("!Cidr ['2001:db8::/56', 1, 64]", json!(["2001:db8::/64"])),
        ("[!GetAZs '', !ImportValue vpc, !Length [1, 2]]", json!([["z1", "z2"], "vpc-1", 2])),
        ("{Fn::Base64: 'a {{resolve:ssm:/a}}'}", json!("YSBzdG9yZWQ=")),
        (
            "'{{resolve:ssm:/a}} {{resolve:secretsmanager:b}}'",
            json!("stored {{resolve:secretsmanager:b}}"),
        ),
        ("!ToJsonString {a: [1, !Ref Role]}", json!(r#"{"a":[1,"<Role.Ref>"]}"#)),
        (
            "{'Fn::ForEach::Own': [N, !Ref Names, {'K&{N}': [!Ref N, !Sub '${N}-${Size}', '${N}']}]}",
            json!({"Ka1": ["a-1", "a-1-2", "${N}"], "Kb": ["b", "b-2", "${N}"]}),
        ),
    ] {
        assert_eq!(
            properties(&plan(&format!("{HEAD}{written}")).unwrap(), "Own")["Analytics"],
            value,
            "{written}"
        );
    }
}

#[test]
fn every_problem_is_given_with_its_line() {
    let text = "\
Parameters: {Size: {Type: Integer}, Names: {Type: CommaDelimitedList}}
Conditions: {No: !Equals [1, 2], Loop: !Not [!Condition Loop]}
Rules: {Small: {Assertions: [{Assert: !Contains [['1'], !Ref Size], AssertDescription: Too big}]}}
Resources:
  Queue: {Type: AWS::SQS::Queue}
  Absent: {Type: AWS::SQS::Queue, Condition: No}
  Misspelt: {Type: AWS::ECS::Clustr}
  A: {Type: AWS::ECS::Cluster, DependsOn: [B, Qeue]}
  B: {Type: AWS::ECS::Cluster, Properties: {ClusterName: !Ref A}, DeletionPolicy: Snapshot}
  Task:
    Type: AWS::ECS::TaskDefinition
    Properties:
      Famly: !If [No, a, !GetAtt A.Name]
      TaskRoleArn: !Ref Absent
      Cpu: !Select [5, !Ref Names]
      ContainerDefinitions:
        - Name: !ImportValue none
          Memory: lots
          Enviroment: []
  Service:
    Type: AWS::ECS::Service
    Properties: {LaunchType: METAL, VolumeConfigurations: [{Name: a}], VpcLatticeConfigurations: []}
  Subnet: {Type: AWS::EC2::Subnet, Properties: {VpcId: '{{resolve:vault:a}}'}}
Output: {}
";
    refusal(
        text,
        expect![[r#"
        template:1: Integer is not a type of parameter.
        template:2: The condition Loop depends on itself.
        template:3: The parameters break the rule Small: Too big
        template:5: Queue: Homeport has no resource type AWS::SQS::Queue. To deploy without it, use --skip-type or the stack's tag homeport:skip-types.
        template:7: Misspelt: Homeport has no resource type AWS::ECS::Clustr. Did you mean AWS::ECS::Cluster?
        template:8: Circular dependency between resources: A -> B -> A.
        template:8: Qeue is not a resource. Did you mean Queue?
        template:9: This must be Delete, Retain or RetainExceptOnCreate.
        template:13: Name is not an attribute of AWS::ECS::Cluster that Homeport has.
        template:13: Task: Famly is not a property of AWS::ECS::TaskDefinition that Homeport has (did you mean Family?).
        template:14: This refers to Absent, whose Condition is false.
        template:15: Fn::Select cannot take item 5 of a list of 2.
        template:17: No export named none found.
        template:18: Task: ContainerDefinitions[0].Memory must be a whole number.
        template:19: Task: ContainerDefinitions[0].Enviroment is not a property (did you mean Environment?).
        template:22: Service: LaunchType must be one of EC2, FARGATE, EXTERNAL, MANAGED_INSTANCES.
        template:22: Service: VolumeConfigurations is not supported by Homeport.
        template:23: A dynamic reference is to ssm, ssm-secure or secretsmanager, unlike vault:a.
        template:23: Subnet: CidrBlock is required.
        template:24: Output is not a section of a template. Did you mean Outputs?"#]],
    );
}

#[test]
fn a_syntax_error_has_its_line() {
    refusal(
        "Resources:\n  A: [\nB",
        expect!["template:3: this is not valid YAML: invalid indentation"],
    );
    refusal(
        "{\n\"Resources\": {,}}",
        expect!["template:2: this is not valid JSON: key must be a string, at column 15"],
    );
    refusal("Resources:\n  A: {}\n  A: {}", expect![[r#"template:3: "A" is given twice"#]]);
}

#[test]
fn what_expands_without_bound_is_refused() {
    let ten = "[0, 1, 2, 3, 4, 5, 6, 7, 8, 9]";
    let nest = |times, inner: &str, wrap: &dyn Fn(usize, String) -> String| {
        (0..times).fold(inner.to_owned(), |it, n| wrap(n, it))
    };
    let bombs = [
        nest(12, "x", &|_, it| format!("!Sub ['{}', {{A: {it}}}]", "${A}".repeat(10))),
        nest(12, "x", &|_, it| format!("!Join [{it}, {ten}]")),
        nest(30, "'\"'", &|_, it| format!("!ToJsonString [{it}]")),
        nest(12, "{}", &|n, it| format!("{{'Fn::ForEach::L': [N{n}, {ten}, {it}]}}")),
        nest(12, "&a0 x", &|n, it| format!("&a{} [{it}{}]", n + 1, format!(", *a{n}").repeat(9))),
    ];
    for bomb in bombs {
        let why = plan(&format!("{HEAD}{bomb}")).err().unwrap();
        assert!(
            ["expands to more", "too large", "too deep"].iter().any(|it| why.contains(it)),
            "{why}"
        );
    }
    let chain =
        String::from_iter((0..1999).map(|n| format!("  C{n}: !Not [!Condition C{}]\n", n + 1)));
    let why = plan(&format!(
        "Resources: {{A: {{Type: AWS::ECS::Cluster}}}}\nConditions:\n{chain}  C1999: true"
    ))
    .err()
    .unwrap();
    assert!(why.contains("nested too deeply"), "{why}");
}

#[test]
fn json_and_yaml_mean_the_same_however_they_are_saved() {
    let all = |text: &str| {
        let plan = plan(text).unwrap();
        Vec::from_iter(plan.resources.keys().map(|name| properties(&plan, name)))
    };
    let json = serde_json::to_string_pretty(&stacks::template::literal(
        &plan(EVERY_TYPE).unwrap().template.root,
    ))
    .unwrap();
    for text in [EVERY_TYPE, &json] {
        assert_eq!(all(&format!("\u{feff}{}", text.replace('\n', "\r\n"))), all(EVERY_TYPE));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 100, ..Default::default() })]

    #[test]
    fn a_template_with_words_out_of_place_is_read_or_refused_with_a_line(swaps in prop::collection::vec(any::<(usize, usize)>(), 1..4)) {
        let mut words = Vec::from_iter(EVERY_TYPE.split(' '));
        let places = Vec::from_iter((0..words.len()).filter(|it| words[*it].ends_with(char::is_alphanumeric)));
        for (a, b) in swaps {
            words.swap(places[a % places.len()], places[b % places.len()]);
        }
        if let Err(why) = plan(&words.join(" ")) {
            prop_assert!(why.starts_with("template:"), "{why}");
        }
    }
}
