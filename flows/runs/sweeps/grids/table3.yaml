# Decomposition, distillation and test-time adaptation, each switched off.
set:
  recipe: paper
  train.use_rewards: false  # the paper clones
  train.adaptable: false
  methods: [dpdt]
  adaptations: [none, align]
  evaluate.own_prompt: false
  suites.cheetah_vel.evidence_curve: []
grid:
  suite: [cheetah_vel, ml45, mt50]
  student.decompose: [false, true]
  student.distill: [false, true]
