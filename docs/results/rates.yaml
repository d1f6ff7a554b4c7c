# The baselines' learning rates, at half the budget, on training tasks that stand in for the unseen ones.
# mt_bc and the first phase of hdt train as mt_orl does, so they take its rate.
set:
  tuning_tasks: [4, 10, 17, 21, 28]
  train: {teacher_steps: 275, student_steps: 150}
  adaptations: [finetune]
  evaluate: {episodes: 4, own_prompt: false}
  suites.cheetah_vel.evidence_curve: []
cells:
  - {methods: [mt_orl], method_settings.mt_orl.lr: 0.0001}
  - {methods: [mt_orl], method_settings.mt_orl.lr: 0.0003}
  - {methods: [mt_orl], method_settings.mt_orl.lr: 0.001}
  - {methods: [prompt_dt], method_settings.prompt_dt.lr: 0.0001}
  - {methods: [prompt_dt], method_settings.prompt_dt.lr: 0.0003}
  - {methods: [prompt_dt], method_settings.prompt_dt.lr: 0.001}
  - {methods: [soft_prompt], method_settings.soft_prompt.lr_io: 0.001}
  - {methods: [soft_prompt], method_settings.soft_prompt.lr_io: 0.003}
