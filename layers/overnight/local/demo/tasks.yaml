apiVersion: fleet/v1
kind: AgentTask
metadata: {name: decimal-amounts}
spec:
  objective: Parse amounts as exact decimals
  acceptance: ['"1,200.10" is read as exactly 1200.10', Text that is no amount raises ValueError]
  writePaths: [billing/**, tests/**]
  budget: {maxUsd: 2, maxWallClock: 10m}
---
apiVersion: fleet/v1
kind: AgentTask
metadata: {name: round-refunds}
spec:
  objective: Round partial refunds half to even
  acceptance: [A refund of 0.125 is booked as 0.12]
  dependsOn: [decimal-amounts]
  writePaths: [billing/**, tests/**]
  budget: {maxUsd: 2, maxWallClock: 10m}
---
apiVersion: fleet/v1
kind: AgentTask
metadata: {name: invoice-numbers}
spec:
  objective: Number invoices by year
  acceptance: [The 7th invoice of 2027 is 2027-0007]
  writePaths: [billing/**, tests/**]
  budget: {maxUsd: 2, maxWallClock: 10m}
