# The paper's claims at its depth and context, with 20 episodes a task and with 2. The steps are half of quick's.
set:
  train.use_rewards: false  # the paper clones
  train.teacher_steps: 275
  train.student_steps: 150
  model.blocks: 12
  model.context: 20
  batch.tasks: 4
  batch.windows: 2
  adaptations: [none, align, match]
  evaluate.own_prompt: false
  evaluate.actor: cached
  evaluate.episodes: 4
  suites.cheetah_vel.evidence_curve: []
grid:
  data.episodes: [20, 2]
  seeds: [0, 1, 2]
cells:
  - {methods: [dpdt]}
  - {methods: [dpdt_wp]}
  - {methods: [dpdt], student.distill: false}
