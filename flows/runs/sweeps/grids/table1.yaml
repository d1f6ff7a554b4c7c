# Zero-shot return of every method on every suite, and Figure 2.
set:
  recipe: paper
  train.use_rewards: false  # the paper clones
  train.adaptable: false
  adaptations: [none, align]
  evaluate.own_prompt: false
  suites.cheetah_vel.evidence_curve: []
  train.snapshots: 4
grid:
  suite: [cheetah_dir, cheetah_vel, ant_dir, ml10, ml45, mt10, mt50]
cells:
  - {methods: [mt_bc]}
  - {methods: [mt_orl]}
  - {methods: [soft_prompt]}
  - {methods: [hdt]}
  - {methods: [prompt_dt]}
  - {methods: [dpdt_wp]}
  - {methods: [dpdt], adaptations: [none, align, match, imitate, explore], evaluate.own_prompt: true}
