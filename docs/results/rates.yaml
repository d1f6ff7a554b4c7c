# The baselines' learning rates, on training tasks that stand in for the unseen ones.
# mt_bc has no few-shot form to judge it by, so it takes the rate of mt_orl.
set:
  tuning_tasks: [4, 10, 17, 21, 28]
  adaptations: [finetune]
  evaluate.episodes: 4
  evaluate.own_prompt: false
  suites.cheetah_vel.evidence_curve: []
cells:
  - {methods: [mt_orl], method_settings.mt_orl.lr: 0.0001}
  - {methods: [mt_orl], method_settings.mt_orl.lr: 0.0003}
  - {methods: [mt_orl], method_settings.mt_orl.lr: 0.001}
  - {methods: [prompt_dt], method_settings.prompt_dt.lr: 0.0001}
  - {methods: [prompt_dt], method_settings.prompt_dt.lr: 0.0003}
  - {methods: [prompt_dt], method_settings.prompt_dt.lr: 0.001}
  - {methods: [hdt], method_settings.hdt.lr: 0.0001}
  - {methods: [hdt], method_settings.hdt.lr: 0.0003}
  - {methods: [soft_prompt], method_settings.soft_prompt.lr: 0.01, method_settings.soft_prompt.lr_io: 0.001}
  - {methods: [soft_prompt], method_settings.soft_prompt.lr: 0.01, method_settings.soft_prompt.lr_io: 0.003}
