# `plan` validates params.yaml and writes, for each later stage, the only settings that the stage can
# read, with the code, weights, device and libraries that it will meet. A stage reruns when its own plan file changes.
stages:
  plan:
    desc: Validate params.yaml and give each stage its settings
    cmd: python -m dpdt.stages.plan
    deps:
      - watched
      - .gitignore
      - data/source
      - params.yaml
      - ${data.review}
      - ${plugins}
      - dpdt
      - data_prep
    outs:
      - artifacts/plan
      - artifacts/sources/paths.json

  source:
    foreach: ${data.more}
    do:
      desc: Note the content of one of data.more
      cmd: python -m data_prep.stages.source "${key}"
      deps:
        - artifacts/sources/paths.json
        - ${item.path}
      outs:
        - artifacts/sources/${key}.digest

  expert:
    desc: Train the PPO expert, where the data needs one
    cmd: python -m data_prep.stages.expert
    deps:
      - artifacts/plan/expert.json
    outs:
      - artifacts/expert

  data:
    desc: Collect episodes, or convert data.source
    cmd: python -m data_prep.stages.data
    deps:
      - artifacts/plan/data.json
      - artifacts/expert
      - artifacts/sources
      - ${data.source}
    outs:
      - artifacts/data

  features:
    desc: Tune an image encoder and encode the images, if cameras are used
    cmd: python -m dpdt.stages.features
    deps:
      - artifacts/plan/features.json
      - artifacts/data
    outs:
      - artifacts/features

  reference:
    desc: Check the data against the suite, and measure the data's and a random policy's returns
    cmd: python -m dpdt.stages.reference
    deps:
      - artifacts/features
      - artifacts/plan/reference.json
      - artifacts/data
    outs:
      - artifacts/training_data.json
      - artifacts/reference.json

  teachers:
    desc: Train a prompt for each task, where the method has teachers
    matrix: &cells
      method: ${methods}
      seed: ${seeds}
    cmd: python -m dpdt.stages.train teachers "${item.method}" "${item.seed}"
    deps:
      - artifacts/plan/teachers-${item.method}.json
      - artifacts/training_data.json
    outs:
      - artifacts/teachers/${item.method}-${item.seed}

  train:
    desc: Decompose and distil the teachers, or train a baseline
    matrix: *cells
    cmd: python -m dpdt.stages.train train "${item.method}" "${item.seed}"
    deps:
      - artifacts/plan/train-${item.method}.json
      - artifacts/training_data.json
      - artifacts/teachers/${item.method}-${item.seed}
    outs:
      - artifacts/train/${item.method}-${item.seed}/fitted

  improve:
    desc: Learn from the outcomes of data.rollouts, if there are any
    matrix: *cells
    cmd: python -m dpdt.stages.improve "${item.method}" "${item.seed}"
    deps:
      - artifacts/plan/improve-${item.method}.json
      - artifacts/training_data.json
      - artifacts/train/${item.method}-${item.seed}/fitted
      - ${data.rollouts}
    outs:
      - artifacts/improve/${item.method}-${item.seed}

  package:
    desc: Make the checkpoint, with its guard and its settings for acting and adapting
    matrix: *cells
    cmd: python -m dpdt.stages.package "${item.method}" "${item.seed}"
    deps:
      - artifacts/plan/package-${item.method}.json
      - artifacts/training_data.json
      - artifacts/train/${item.method}-${item.seed}/fitted
      - artifacts/improve/${item.method}-${item.seed}
    outs:
      - artifacts/train/${item.method}-${item.seed}/checkpoint
      - artifacts/train/${item.method}-${item.seed}/training.json

  adapt:
    desc: Fit the checkpoint to each new task, once for each adaptation
    matrix: *cells
    cmd: python -m dpdt.stages.adapt "${item.method}" "${item.seed}"
    deps:
      - artifacts/plan/adapt-${item.method}.json
      - artifacts/data
      - artifacts/train/${item.method}-${item.seed}/checkpoint
    outs:
      - artifacts/adapt/${item.method}-${item.seed}

  evaluate:
    desc: Measure return in the simulator, or action error on held-out episodes
    matrix: *cells
    cmd: python -m dpdt.stages.evaluate "${item.method}" "${item.seed}"
    deps:
      - artifacts/plan/evaluate-${item.method}.json
      - artifacts/data
      - artifacts/train/${item.method}-${item.seed}
      - artifacts/adapt/${item.method}-${item.seed}
    outs:
      - artifacts/evaluate/${item.method}-${item.seed}.json

  report:
    desc: Gather the listed methods and seeds into results/
    cmd: python -m dpdt.stages.report
    deps:
      - artifacts/plan/report.json
      - artifacts/reference.json
      - artifacts/evaluate
    outs:
      - results/about.json
      - results/report.html
      - results/episodes.csv
      - results/curve.csv
      - results/returns.png
      - results/losses
    metrics:
      - results/metrics.json

params:
  - params.yaml

metrics:
  - results/live/metrics.json

plots:
  - results/losses:
      x: step
      y: loss
