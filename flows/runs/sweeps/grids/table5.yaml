# The quality of the fine-tuning data.
set:
  recipe: paper
  train.use_rewards: false  # the paper clones
  train.adaptable: false
  methods: [dpdt]
  adaptations: [finetune]
  adapt.finetune.start: shared
  evaluate.own_prompt: false
  suites.cheetah_vel.evidence_curve: []
grid:
  suite: [cheetah_vel, ml45]
  data.finetune_quality: [expert, medium, random, mixed]
