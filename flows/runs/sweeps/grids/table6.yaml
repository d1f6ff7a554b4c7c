# The learning rates of the task factors and of the shared prompt.
set:
  recipe: paper
  train.use_rewards: false  # the paper clones
  train.adaptable: false
  methods: [dpdt]
  adaptations: [none, align]
  evaluate.own_prompt: false
  suites.cheetah_vel.evidence_curve: []
grid:
  suite: [cheetah_vel, ml45]
  student.lr_factors: [0.01, 0.001, 0.0001]
  student.lr_shared: [0.01, 0.001, 0.0001]
