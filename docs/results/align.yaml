# The settings of `align`, on training tasks that stand in for the unseen ones.
set:
  tuning_tasks: [4, 10, 17, 21, 28]
  adaptations: [align]
  evaluate.own_prompt: false
  suites.cheetah_vel.evidence_curve: []
cells:
  - {adaptations: [none, align]}
  - {adapt.align.steps: 30, adapt.align.lr: 0.001}
  - {adapt.align.steps: 5, adapt.align.lr: 0.01}
  - {adapt.align.steps: 5, adapt.align.lr: 0.001}
  - {adapt.align.steps: 5, adapt.align.lr: 0.001, adapt.align.states: rollouts}
