# Figure 3: zero-shot return against prompt length.
set:
  recipe: paper
  train.use_rewards: false  # the paper clones
  train.adaptable: false
  methods: [dpdt]
  adaptations: [none, align]
  evaluate.own_prompt: false
  suites.cheetah_vel.evidence_curve: []
grid:
  suite: [cheetah_vel]
  prompt_len: [3, 9, 30, 60, 90]
