# Every result follows from this file. Edit it, or override a key for one experiment:
#   dvc exp run -S prompt_len=10
# Each value here is also the key's default. `dpdt preset auto|smoke|quick|gpt2|paper` rewrites the sizes.
# `auto` leaves a key to the recipe, and a run says what it chose.

suite: cheetah_vel  # a name under `suites`, at the end; custom is for your own data
recipe: auto  # paper (frozen GPT-2, fixed sizes) or general (fitted to the data); auto is paper for the cheetahs and the ant
# any of mt_bc mt_orl soft_prompt hdt prompt_dt dpdt_wp dpdt dpdt_f, or a plugin's
methods: [dpdt]
seeds: [0]
# also describe and chain; a method skips those it has no form of
adaptations: [none, online, align, match, imitate, explore, finetune, follow, scratch]
prompt_len: auto  # tokens in a prompt
# training tasks to treat as unseen while choosing settings; the real ones are left out
tuning_tasks: []
device: auto  # auto, cpu, cuda or cuda:N
plugins: plugins  # a folder of your own methods, adaptations and environments

data:
  source: data/source  # your files, or a store; while this default folder is empty, data is collected
  # further sources by name, as in {lab: {path: ../lab_logs, weight: 0.5}}; `source` has weight 1
  more: {}
  review: data/review.txt  # episodes to leave out, and outcomes
  rollouts: data/rollouts  # what `dpdt host --record` kept; the run learns from its outcomes
  held_out: auto  # with no simulator, the share of episodes kept from training to measure action error; auto keeps a quarter of a new task's alone
  quality: expert  # of collected training data: expert, medium, random or mixed
  episodes: 20  # collected for each task

  # Most runs need nothing below this line but their suite's entry.

  finetune_quality: null  # of the episodes that adaptations see; null means the same
  expert_steps: 3000000  # of PPO, for the locomotion suites
  seed: 0  # of the expert and of collection; all `seeds` share the data
  evidence: drawn  # which of a task's episodes an adaptation sees: drawn (by the seed) or first
  read:  # how `source` is read; the same as the flags of `dpdt convert`
    format: auto  # recognised from content
    horizon: null  # episode length, for files that mark no episode's end
    # fields or columns to join into the state
    state_keys: []
    # fields or columns to join into the action
    action_keys: []
    reward_key: null  # the field or column of rewards
    cost_key: null  # in its place, one of costs, where less is better
    episode_key: null  # a column whose value changes between episodes
    task_key: null  # a column that names each row's task
    controller_key: null  # a column that names the controller in charge; only the best one is cloned
    terminated_key: null  # a flag: the task ended the episode
    truncated_key: null  # a flag: the episode was cut short
    success_key: null  # a flag: the episode did its task
    # as in ["yaw:angle"]; a kind is number or angle
    state_kinds: []
    # as in ["*:delta", "gripper:switch"]; also position, angle, quaternion, velocity, force and integral
    action_kinds: []
    task: null  # put every episode in this one task
    skip_bad: false  # list and skip unreadable files
    sticky_terminals: false  # the terminal flag stays set once at the goal
    trim_idle: false  # drop the still steps that open an episode
    rate: null  # resample to this many steps a second; null takes the first file's
    image_size: null  # shrink images to this many pixels a side as they are stored

precision: auto  # auto (bf16 where the hardware has it), fp32 or bf16
max_steps: null  # cuts simulated episodes short; null keeps the suite's length

model:
  backbone: openai-community/gpt2  # a Hugging Face name, or a folder that holds one
  revision: null  # a commit of that name; null takes the tested one of GPT-2, and otherwise the newest
  pretrained: auto  # true keeps its weights; false gives random ones, at any size
  blocks: auto  # the first blocks of the backbone
  heads: auto  # attention heads
  width: auto  # of a token
  context: auto  # steps in a window (K)
  io_hidden: auto  # hidden units of the state encoder and action head; 0 makes them linear
  head: auto  # mean_squared, mean_absolute, denoising or flow (which sample), or a plugin's
  chunk: auto  # actions that the head predicts at once
  execute: auto  # steps until the next chunk
  blend: auto  # of chunks that overlap: true averages them, false drops the earlier one; the general recipe fades it out
  relative_actions: auto  # predict an action that commands a position as its distance from the measured one
  state_change: auto  # also read the state's change since the step before
  memory: auto  # also read a summary of the episode so far, to wait and to keep an order
  temperature: auto  # of the noise that denoising samples from
  past_actions: false  # feed earlier actions; a model can learn merely to copy them

vision:
  # a list, or auto: all of your data's, and none on a built-in suite, which draws one under any name that you list
  cameras: auto
  encoder: timm/resnet18.a1_in1k  # the ResNet that tuning starts from, by name or folder; learned starts at random
  stages: 0  # of the ResNet, after its stem; each costs six times the stem
  size: null  # pixels a side; null takes the data's, up to 96
  features: 32  # that the policy reads of each camera

train:
  minutes: 10  # the most that the general recipe trains, in minutes of one core, and an image encoder too; little data takes less
  learner: auto  # of the general recipe: chunks, feedback, short, replanned or smooth; auto chooses by playing
  teacher_steps: auto  # a method with no teachers trains for the sum of these two
  student_steps: auto  # of decomposition and distillation
  processes: 1  # of this host that share each batch, with a GPU each if there are any
  snapshots: 0  # evaluate this many times along training, for a curve; never selects a checkpoint
  use_rewards: true  # outcomes and rewards choose what is cloned; false is the paper's: every episode, behind a return token
  simplify_one_task: true  # with one training task, skip teachers, distillation and adaptation to that task
  adaptable: true  # with several tasks, also train a task code or a follower, and try them on held-out tasks
  # dimensions of the state, by number or name, in which a goal is given; it learns to reach goals by hindsight
  goal_dims: []
  start: null  # a checkpoint to begin from, with no teachers; one that does not fit the run is passed over
  start_share: 0.1  # of the steps, which such a run takes
  # where losses go while it trains: dvclive, tensorboard, mlflow
  curves: [dvclive]

rewards:  # how training uses them
  tolerance: 0.2  # clone the episodes within this share of a task's range of returns from its best
  share: true  # a task takes other tasks' episodes where they beat its own
  imagine: auto  # improve on the data in learned dynamics: true, false, or auto (poor or scarce data, with a simulator)
  pessimism: 10.0  # the cost of going where those dynamics are unsure
  reward_steps: 1500  # of the reward model
  dynamics_steps: 12000  # of the dynamics
  coach_steps: 700  # of the small policy that is improved in them

improve:  # on data.rollouts
  steps: 3000  # at most; few rollouts take fewer
  lr: 0.001  # of the input and output layers
  from_failures: false  # true also clones the best steps of failed rollouts

batch:
  tasks: auto  # in one step
  windows: auto  # of each task
  accumulation: 1  # split a step's windows into this many parts, to save memory
  state_noise: auto  # on training states, in their deviations; it teaches the way back to the recorded path
  input_noise: auto  # the same, but relative actions stay as they are; it teaches to go by motion more than by place

guard:  # on what leaves the policy, besides its bounds
  enabled: true  # check states and images against the training data, and limit the change of actions
  max_change: null  # of an action in a step: null (positions, by the data), data (every action), a number, or one a dimension

teachers:
  lr: 0.01  # of the teacher prompts
  lr_io: 0.003  # of the input and output layers

student:
  decompose: true  # false leaves one prompt for all tasks
  distill: true  # false trains no teachers, and gives their steps to the student
  rank: 4  # of the task factors (r)
  distill_weight: 0.1  # lambda
  start: fitted  # fitted (to the teachers), teachers (their mean, with factors of one) or random (the paper's)
  shared_share: 0.0  # of a batch's tasks, which train behind the shared prompt alone, as `none` is scored
  lr_shared: 0.003  # of the shared prompt
  lr_factors: 0.01  # of the task factors
  lr_io: auto  # of the input and output layers

method_settings:  # lr is the transformer's (soft_prompt: the prompt's); lr_io the input and output layers'
  mt_bc: {lr: 0.0003, lr_io: 0.001}
  mt_orl: {lr: 0.0003, lr_io: 0.001}
  soft_prompt: {lr: 0.01, lr_io: 0.001}
  prompt_dt: {lr: 0.0003, lr_io: 0.001, demonstration_steps: 5}
  hdt: {lr: 0.0003, lr_io: 0.001, demonstration_steps: 20, bottleneck: 16, lr_hypernetwork: 0.001}

adapt:
  align:
    episodes: 1  # whose states it sees
    states: stored  # stored (the task's own episodes) or rollouts (the policy's)
    steps: 5  # of the optimiser
    lr: 0.0001  # of the shared prompt
  match:
    episodes: 1  # whose states it sees
    neighbours: 64  # the most training tasks in a blend
  imitate:  # it tunes as finetune does, unless that key is given here too
    episodes: 1  # whose states it sees
  chain:
    episodes: 10  # its whole budget of rollouts for a task, all from one start
    steps: 250  # of the optimiser, each time that it clones the best route
  scratch:  # it sees as many episodes as finetune
    minutes: 10  # as train.minutes, for each task
  explore:
    episodes: 10  # its whole budget of rollouts for a task
  describe:
    encoder: sentence-transformers/all-MiniLM-L6-v2  # fetched only where tasks' sentences differ in more than numbers
    temperature: 0.03  # higher blends more tasks
    starts_others: false  # the other adaptations begin from the task's sentence
  finetune:  # follow takes these too
    episodes: 5  # labelled
    start: best  # shared (the paper's), or best: whichever of shared and matched fits the episodes better
    steps: auto  # of the optimiser
    windows: auto  # in one step
    lr: 0.01  # of the prompt or adapters
    lr_io: auto  # of the input and output layers, which a new skill needs; 0 leaves them as trained
    target_return: null  # what a policy with a return token aims at; null takes the best that it is shown
    lr_weights: 0.0001  # of all else, for mt_orl and dpdt_f
    adapter_rank: 0  # of adapters that are added to each block and tuned

evaluate:
  episodes: auto  # for each task and adaptation; auto is 10, or with few tasks enough to make 100
  actor: exact  # as dpdt.load and ONNX act; cached is faster with a long context, and acts a little differently
  own_prompt: true  # also evaluate each training task with its own prompt
  estimate: auto  # also estimate returns in learned dynamics: true, false, or auto (where there is no simulator)
  official_goals: 0  # also score Meta-World by its own protocols, on this many of each task's 50 goals

# docs/params.md explains each key of a suite. Those left out take their defaults.
suites:
  cheetah_dir: {return_scale: 1000, ignored_dims: [17], action_noise: 0.05, store_clean_actions: true}
  cheetah_vel: {return_scale: 500, ignored_dims: [17], action_noise: 0.08, store_clean_actions: true, focus_steps: 30, expert_scale: 0.5, evidence_curve: [1, 5]}
  cheetah_mass: {ignored_dims: [17], action_noise: 0.08, store_clean_actions: true}
  ant_dir: {return_scale: 500, action_noise: 0.08, store_clean_actions: true, expert_scale: 0.67, step_scale: 2}
  ml10: {return_scale: 10000, action_noise: 0.15, store_clean_actions: true, focus_steps: 150, step_scale: 2, evidence_curve: [1, 5]}
  ml45: {return_scale: 10000, action_noise: 0.15, store_clean_actions: true, focus_steps: 150, step_scale: 6, evidence_curve: [1, 5]}
  mt10: {return_scale: 10000, action_noise: 0.15, store_clean_actions: true, focus_steps: 150, step_scale: 2}
  mt50: {return_scale: 10000, action_noise: 0.15, store_clean_actions: true, focus_steps: 150, step_scale: 6}
  arm_payload: {action_noise: 0.02, store_clean_actions: true}
  detour: {action_noise: 0.01, store_clean_actions: true}
  pusht: {ignored_dims: []}
  door: {pace: auto}
  custom:  # your own tasks, read from data.source; copy it under any name
    # tasks kept out of training
    unseen: []
    env_id: null  # a Gymnasium id; with none, action error is reported in place of return
    env_args: {}  # for each task, the arguments of gymnasium.make
    action_low: null  # one bound a dimension; null takes the environment's, or else the training data's
    action_high: null  # likewise
    target_return: null  # a number gives the policy a return token, which starts there
    return_scale: null  # null takes the largest return-to-go in the training data
    # state dimensions to hide from the policy
    ignored_dims: []
    pace: auto  # play the recordings this many times as fast; auto is 2 where they outlast the simulator's time limit
    sentences: {}  # for each task, what to do in words; without one, its name
