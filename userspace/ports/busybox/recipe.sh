# BusyBox: the shell and the Unix tools, in the default configuration, linked statically.
upstream=https://busybox.net/downloads/busybox-1.35.0.tar.bz2
debian=pool/main/b/busybox/busybox_1.35.0.orig.tar.bz2
sha256=faeeb244c35a348a334f4a59e44626ee870fb07b6884d68c10ae8bc19f83a694

export KCONFIG_NOTIMESTAMP=1
make -j"$JOBS" defconfig
sed -i 's/^# CONFIG_STATIC is not set/CONFIG_STATIC=y/' .config
# `tc` needs definitions that left Linux's headers in 6.8.
if ! echo '#include <linux/pkt_sched.h>' | "$CC" -E -dM - | grep -q TCA_CBQ_MAX; then
    sed -i 's/^CONFIG_TC=y/# CONFIG_TC is not set/' .config
fi
make oldconfig
# Below the usual address, so that a breakpoint in the user's program never stops the shell.
CFLAGS_busybox=-Wl,-Ttext-segment=0x200000 make -j"$JOBS" CC="$CC" busybox busybox.links

install -D busybox "$OUT/root/bin/busybox"
mkdir -p "$OUT/root/sbin" "$OUT/root/usr/bin" "$OUT/root/usr/sbin"
grep bin/ busybox.links | sort -u | while read -r applet; do
    ln "$OUT/root/bin/busybox" "$OUT/root$applet"
done
# BusyBox's test suites read the configuration.
cp .config "$OUT/config"
