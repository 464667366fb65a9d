"""Debian's Linux under QEMU, for the drivers that the machine's kernel may lack. `./dev` fetches it.

guest = bed.enter_context(Guest(box, "g0", "g1"))  # TAPs in `box`, which are the guest's eth0 and eth1
guest.run("ip link add bond0 type bond mode 802.3ad")

It has BusyBox, and the machine's own `ip` and BIRD. With an `overlay`, it has all the machine's files
instead, with that folder's copied over them. What it writes stays in its memory.
"""

import os
import re
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

from routelet._testbed import wait_until

KERNEL = Path(__file__).parents[2] / "build/guest"
MODULES = "virtio_pci virtio_net 8021q bonding ip_gre ip6_gre ipip sit ip6_tunnel vxlan"
WHOLE_MODULES = "virtio_pci virtio_net virtiofs overlay tun"  # and then any, on demand
PROGRAMS = ("busybox", "ip", "bird", "birdc")
PATIENCE = 120
INIT = """#!/bin/busybox sh
busybox mkdir -p /dev /proc /run/bird /sys /tmp
busybox mount -t proc proc /proc
busybox mount -t sysfs sys /sys
busybox mount -t devtmpfs dev /dev
busybox --install -s /bin
modprobe -a {modules}
echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad
ip() {{ /bin/ip "$@"; }}  # or the shell would run BusyBox's
ip link set lo up
exec <>/dev/ttyS1 >&0 2>&0
stty raw -echo
{shell}
"""
SHELL = 'echo ended 0; while read -r command; do (eval "$command") </dev/null; echo ended $?; done'
WHOLE_SHELL = """mkdir /machine /changes /root
mount -t virtiofs -o ro machine /machine
mount --bind /machine{kernel}/lib/modules /lib/modules
echo /bin/modprobe >/proc/sys/kernel/modprobe
mount -t tmpfs changes /changes
mkdir /changes/upper /changes/work
mount -t overlay -o lowerdir=/machine,upperdir=/changes/upper,workdir=/changes/work root /root
cp -a /machine{overlay}/* /root
for folder in /dev /proc /sys; do mount --bind $folder /root$folder; done
mount -t tmpfs run /root/run
chroot /root /usr/bin/env PATH=/usr/sbin:/usr/bin /bin/sh -c '{shell}'
"""


def _initramfs(archive, overlay):
    wanted, shell = MODULES, SHELL
    if overlay:
        wanted = WHOLE_MODULES
        shell = WHOLE_SHELL.format(kernel=KERNEL.resolve(), overlay=overlay.resolve(), shell=SHELL)
    (modules,) = KERNEL.glob("lib/modules/*")
    listed = (line.replace(":", "").split() for line in (modules / "modules.dep").read_text().splitlines())
    needed = {name for names in listed if Path(names[0]).stem in wanted.split() for name in names}
    programs = [shutil.which(name) for name in PROGRAMS]
    libraries = re.findall(r"\s(/\S+) \(", subprocess.check_output(["ldd", *programs], text=True))
    files = {(modules / name).relative_to(KERNEL): modules / name for name in (*needed, "modules.dep")}
    files |= {Path("bin", Path(each).name): each for each in programs}
    files |= {each.lstrip("/"): each for each in libraries}
    with tempfile.TemporaryDirectory() as root:
        for name, source in files.items():
            Path(root, name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, Path(root, name))
        Path(root, "init").write_text(INIT.format(modules=wanted, shell=shell))
        Path(root, "init").chmod(0o755)
        subprocess.run(["sh", "-c", 'find . | busybox cpio -o -H newc >"$0"', archive], cwd=root, check=True)


class Guest:
    def __init__(self, namespace, *taps, overlay=None, memory=256):
        folder = Path(tempfile.mkdtemp(dir=namespace.directory))
        _initramfs(folder / "initramfs", overlay)
        (kernel,) = KERNEL.glob("boot/vmlinuz-*")
        command = (
            f"qemu-system-x86_64 -accel tcg -m {memory} -nodefaults -display none -no-reboot "
            f"-kernel {kernel} -initrd {folder}/initramfs "
            f"-serial stdio -serial unix:{folder}/shell,server=on"
        ).split()
        if overlay:
            files = folder / "files"
            options = "source=/,sandbox=chroot,cache=always,log_level=warn"
            server = namespace.spawn("/usr/lib/qemu/virtiofsd", f"--socket-path={files}", "-o", options)
            server.wait_ready(files.exists, "virtiofsd")
            command += (
                f"-cpu max -object memory-backend-memfd,id=ram,size={memory}M,share=on -M memory-backend=ram "
                f"-chardev socket,id=files,path={files} -device vhost-user-fs-pci,chardev=files,tag=machine"
            ).split()
        for number, tap in enumerate(taps):
            namespace.ip(f"tuntap add {tap} mode tap")
            namespace.sysctl(f"ipv6/conf/{tap}/disable_ipv6", 1)
            namespace.ip(f"link set {tap} up")
            command += ["-netdev", f"tap,id={tap},ifname={tap},script=no,downscript=no"]
            # Linux's bonding driver takes no member into LACP that has no speed.
            command += ["-device", f"virtio-net-pci,netdev={tap},romfile=,speed=1000,duplex=full"]
            command[-1] += f",mac=52:54:00:00:00:{number + 1:02x}"
        self.process = namespace.spawn(
            *command,
            "-append",
            "console=ttyS0 quiet panic=-1 cryptomgr.notests bonding.max_bonds=0 norandmaps",
        )
        self._shell = socket.socket(socket.AF_UNIX)
        wait_until(lambda: not self._shell.connect_ex(os.fspath(folder / "shell")), "QEMU to start")
        self._shell.settimeout(PATIENCE)
        self._answer()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self._shell.close()

    def _answer(self):
        output = b""
        while not (end := re.search(rb"ended (\d+)\n\Z", output)):
            output += (more := self._shell.recv(1 << 16))
            assert more, f"the guest has ended:\n{self.process.log()}"
        return output[: end.start()].decode(errors="replace"), int(end[1])

    def run(self, *commands, check=True):
        """Runs each line in a shell, and gives all the output."""
        outputs = []
        for command in commands:
            self._shell.sendall(f"{command}\n".encode())
            output, status = self._answer()
            assert not (check and status), f"`{command}` failed in the guest: {output}"
            outputs.append(output)
        return "".join(outputs)
