import subprocess
import sys


def test_importing_migraph_loads_no_slow_dependency_and_changes_no_jax_setting():
    script = """
import sys, jax, flax.linen, jraph, optax
initial_modules = set(sys.modules)
initial_settings = dict(jax.config.values)
import migraph
slow_modules = {"matplotlib", "pandas", "pooch", "sklearn", "torch", "tyro", "networkx"}
slow_modules |= {"numba", "triton", "jax_triton"}
assert not slow_modules & (set(sys.modules) - initial_modules)
assert initial_settings.items() <= jax.config.values.items()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
