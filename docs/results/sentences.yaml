# Unseen tasks from their sentences alone. The rows of Ant-dir are those of qualities.yaml.
set:
  adaptations: [none, describe, finetune]
  evaluate.own_prompt: false
  suites.cheetah_vel.evidence_curve: []
grid:
  seeds: [0, 1, 2]
cells:
  - {suite: cheetah_vel}
