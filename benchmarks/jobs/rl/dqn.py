"""Stable-Baselines3's DQN, saved every 120 transitions: python dqn.py DIR sound|lossy

Each stretch is seeded and starts a new episode, so that only the replay buffer can differ.
"""

import sys
from pathlib import Path

import gymnasium
from stable_baselines3 import DQN

folder, is_sound = Path(sys.argv[1]), sys.argv[2] == "sound"
environment = gymnasium.make("CartPole-v1")
if (folder / "model.zip").exists():
    model = DQN.load(folder / "model.zip", environment)
    if is_sound:
        model.load_replay_buffer(folder / "replay.pkl")
else:
    model = DQN("MlpPolicy", environment, buffer_size=1000, learning_starts=8, batch_size=8, seed=0)

while model.num_timesteps < 360:
    model.set_env(environment, force_reset=True)
    model.set_random_seed(model.num_timesteps)
    model.learn(120, reset_num_timesteps=False)
    model.save(folder / "model.zip")
    if is_sound:
        model.save_replay_buffer(folder / "replay.pkl")
