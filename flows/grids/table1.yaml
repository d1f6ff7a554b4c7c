# Zero-shot return of every method on every suite, and Figure 2.
set:
  adaptations: [none, align, match, explore]
  train.snapshots: 6
grid:
  suite: [cheetah_dir, cheetah_vel, ant_dir, ml10, ml45, mt10, mt50]
  methods: [[mt_bc], [mt_orl], [soft_prompt], [hdt], [prompt_dt], [dpdt_wp], [dpdt]]
