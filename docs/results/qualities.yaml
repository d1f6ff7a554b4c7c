# Data of any quality on cheetah_vel, and its unseen tasks from their sentences alone.
set:
  adaptations: [finetune]
  train.adaptable: false
  suites.cheetah_vel.evidence_curve: []
cells:
  - {data.quality: expert, adaptations: [none, describe, finetune]}
  - {data.quality: mixed}
  - {data.quality: medium}
