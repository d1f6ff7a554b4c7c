# Model size. Only the middle size has pretrained weights.
set:
  recipe: paper
  train.use_rewards: false  # the paper clones
  train.adaptable: false
  methods: [dpdt]
  adaptations: [none, align]
  evaluate.own_prompt: false
  suites.cheetah_vel.evidence_curve: []
grid:
  suite: [cheetah_vel, ant_dir, ml45, mt50]
cells:
  - {model.blocks: 3, model.heads: 1, model.width: 128, model.pretrained: false}
  - {model.blocks: 12, model.heads: 12, model.width: 768, model.pretrained: true}
  - {model.blocks: 24, model.heads: 16, model.width: 768, model.pretrained: false}
