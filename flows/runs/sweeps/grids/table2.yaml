# Few-shot return, tuning from the shared prompt as the paper does.
set:
  recipe: paper
  train.use_rewards: false  # the paper clones
  train.adaptable: false
  adaptations: [finetune]
  adapt.finetune.start: shared
  evaluate.own_prompt: false
  suites.cheetah_vel.evidence_curve: []
  train.snapshots: 4  # as in table1, so that the two share their checkpoints
grid:
  suite: [cheetah_dir, cheetah_vel, ant_dir, ml10, ml45, mt10, mt50]
  methods: [[mt_orl], [soft_prompt], [hdt], [prompt_dt], [dpdt_wp], [dpdt], [dpdt_f]]
