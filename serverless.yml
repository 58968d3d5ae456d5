service: stocklock

plugins:
  # It bundles the functions, and gives each the routes that lib/http/routes.ts assigns to it.
  # With no subnets given, it adds scripts/aws/own-databases.ts, which replaces `vpc`, the URLs and the keys below.
  - ./scripts/plugin.ts
  - serverless-offline

provider:
  name: aws
  runtime: nodejs24.x
  architecture: arm64
  memorySize: 1024
  timeout: 25
  logRetentionInDays: 30
  versionFunctions: false
  # There are no IAM statements: the role may write its own logs and join the VPC, and nothing else.
  vpc:
    subnetIds: { "Fn::Split": [",", "${env:STOCKLOCK_SUBNET_IDS, ''}"] }
    securityGroupIds: { "Fn::Split": [",", "${env:STOCKLOCK_SECURITY_GROUP_IDS, ''}"] }
  environment:
    # CloudFormation resolves these, so no secret is in the template or the package.
    STOCKLOCK_MYSQL_URL: "{{resolve:secretsmanager:${self:custom.secret}:SecretString:mysqlUrl}}"
    STOCKLOCK_REDIS_URL: "{{resolve:secretsmanager:${self:custom.secret}:SecretString:redisUrl}}"
    STOCKLOCK_ADMIN_KEY: "{{resolve:secretsmanager:${self:custom.secret}:SecretString:adminKey}}"
    STOCKLOCK_CHECKOUT_KEY: "{{resolve:secretsmanager:${self:custom.secret}:SecretString:checkoutKey}}"
    STOCKLOCK_READ_KEY: ${self:custom.readKey.${env:STOCKLOCK_HAS_READ_KEY, 'no'}}
    # It resolves them again only for a function that changed, so every deploy changes this.
    STOCKLOCK_DEPLOYMENT: ${sls:instanceId}
    STOCKLOCK_STACK: ${self:service}-${sls:stage}
    STOCKLOCK_STORE: ${env:STOCKLOCK_STORE, ''}
    STOCKLOCK_STRATEGY: ${env:STOCKLOCK_STRATEGY, ''}
    STOCKLOCK_MAX_QUEUE: ${env:STOCKLOCK_MAX_QUEUE, ''}
    STOCKLOCK_MYSQL_CA: ${env:STOCKLOCK_MYSQL_CA, ''}
    STOCKLOCK_REDIS_CA: ${env:STOCKLOCK_REDIS_CA, ''}

custom:
  secret: stocklock/${sls:stage}
  # A reference to a field that the secret lacks would fail the deploy.
  readKey:
    "yes": "{{resolve:secretsmanager:${self:custom.secret}:SecretString:readKey}}"
    "no": ""
  serverless-offline:
    host: 127.0.0.1
    # A worker thread per invocation would take gigabytes under a few hundred buyers.
    useInProcess: true

package:
  individually: true
  excludeDevDependencies: false
  patterns: ["!**"]

# Each instance takes at most ten requests a second. `npm run deploy` scales these limits down to fit the account's
# quota and the database's connections.
functions:
  deduct-stock:
    handler: functions/deduct-stock.handler
    reservedConcurrency: 200

  holds:
    handler: functions/holds.handler
    reservedConcurrency: 100

  orders:
    handler: functions/orders.handler
    # Every hold ends in a confirm or a cancel.
    reservedConcurrency: 100

  items:
    handler: functions/items.handler
    reservedConcurrency: 10

  reads:
    handler: functions/reads.handler
    reservedConcurrency: 200

  status:
    handler: functions/status.handler
    reservedConcurrency: 5

  console:
    handler: functions/console.handler
    reservedConcurrency: 2
    events:
      - httpApi: GET /console
      - httpApi: HEAD /console

  reap:
    handler: functions/reap.handler
    reservedConcurrency: 2
    timeout: 55
    # The next run is a minute away.
    maximumRetryAttempts: 0
    events:
      - schedule: rate(1 minute)

  migrate:
    handler: functions/migrate.handler
    reservedConcurrency: 1
    timeout: 900

  cli:
    handler: functions/cli.handler
    reservedConcurrency: 1
    timeout: 900

resources:
  Resources:
    AlarmTopic:
      Type: AWS::SNS::Topic

    ServerErrorAlarm:
      Type: AWS::CloudWatch::Alarm
      Properties:
        AlarmDescription: More than 1% of requests got a 5xx answer.
        Namespace: AWS/ApiGateway
        MetricName: 5xx
        Dimensions: [{ Name: ApiId, Value: { Ref: HttpApi } }]
        Statistic: Average
        Period: 60
        EvaluationPeriods: 2
        ComparisonOperator: GreaterThanThreshold
        Threshold: 0.01
        TreatMissingData: notBreaching
        AlarmActions: [{ Ref: AlarmTopic }]

    ReaperErrorAlarm:
      Type: AWS::CloudWatch::Alarm
      Properties:
        AlarmDescription: The reaper keeps failing, which it does while either database is down.
        Namespace: AWS/Lambda
        MetricName: Errors
        Dimensions: [{ Name: FunctionName, Value: { Ref: ReapLambdaFunction } }]
        Statistic: Sum
        Period: 300
        EvaluationPeriods: 1
        ComparisonOperator: GreaterThanThreshold
        Threshold: 2
        TreatMissingData: notBreaching
        AlarmActions: [{ Ref: AlarmTopic }]

    ReaperStoppedAlarm:
      Type: AWS::CloudWatch::Alarm
      Properties:
        AlarmDescription: The reaper has not run for ten minutes.
        Namespace: AWS/Lambda
        MetricName: Invocations
        Dimensions: [{ Name: FunctionName, Value: { Ref: ReapLambdaFunction } }]
        Statistic: Sum
        Period: 300
        EvaluationPeriods: 2
        ComparisonOperator: LessThanThreshold
        Threshold: 1
        TreatMissingData: breaching
        AlarmActions: [{ Ref: AlarmTopic }]

  Outputs:
    AlarmTopicArn:
      Value: { Ref: AlarmTopic }
