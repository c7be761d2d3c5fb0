"""A hand-written training loop, which does what is typed at it: a step to reach, or an order."""

import atexit
import os
import sys
import termios

from tqdm import tqdm

modes = termios.tcgetattr(0)
atexit.register(termios.tcsetattr, 0, termios.TCSANOW, list(modes))
modes[3] &= ~termios.ECHO
termios.tcsetattr(0, termios.TCSANOW, modes)
style, step = sys.argv[1], 0
bar = tqdm(total=1000, mininterval=0, miniters=1) if style != "lines" else None
print("ready", flush=True) if bar is None else None
for order in map(str.strip, sys.stdin):
    if order == "crash":
        raise IndexError("a bad batch")
    if order == "end":
        break
    if order == "clear":
        os.write(1, b"\x1b[H\x1b[2J\x1b[3J")
        continue
    while step < int(order):
        step += 1
        loss = round(1 + 100 / (step + 50), 5)
        if style == "lines":
            print(f"step {step}/1000 | {'note: a long line, ' * 6}| loss {loss}", flush=True)
            continue
        bar.update()
        if style == "postfix":
            bar.set_postfix_str(f"loss={loss}")
        elif step % 10 == 0:
            bar.write(str({"loss": loss, "learning_rate": 1e-4, "epoch": round(step / 350, 2)}))
