# Data of any quality. The Prompt-DT cell needs that benchmark's cheetah_vel prompt files beside the project.
set:
  adaptations: [finetune]
  suites.cheetah_vel.evidence_curve: []
grid:
  seeds: [0, 1, 2]
cells:
  - {data.quality: expert}
  - {data.finetune_quality: medium, evaluate.own_prompt: false}
  - {data.finetune_quality: random, evaluate.own_prompt: false}
  - {data.finetune_quality: mixed, evaluate.own_prompt: false}
  - {data.quality: mixed}
  - {data.quality: medium}
  - {data.source: ../prompt_dt/cheetah_vel}
  - {suite: cheetah_dir, data.quality: expert, adaptations: [match, explore]}
  - {suite: ant_dir, data.quality: expert, adaptations: [none, describe, finetune]}
  - {suite: ant_dir, data.quality: mixed}
