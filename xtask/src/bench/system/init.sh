#!/bin/busybox sh
# The first process on Linux. It makes the root a tmpfs and /home an ext4, with DAX or on the disk, and runs the job there.
set -e
bb=/bin/busybox
trap '$bb poweroff -f' EXIT
$bb mkdir /new
$bb mount -t tmpfs -o mode=755 root /new
$bb tar -xf /root.tar -C /new
$bb mkdir -p /new/sys /new/dev
$bb mount -t proc proc /new/proc
$bb mount -t sysfs sys /new/sys
$bb mount -t devtmpfs dev /new/dev

$bb chroot /new /bin/sh -ec '
export PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
for module in /modules/*; do [ ! -f $module ] || insmod $module || true; done
await() { for try in $(seq 100); do [ ! -e $1 ] || return 0; sleep 0.1; done; echo "Linux has no $1"; exit 1; }
format() { /bench/mke2fs -q -t ext4 -b 4096 -E lazy_itable_init=0,lazy_journal_init=0 $1; }
if [ "$home" = disk ]; then
    await /dev/nvme0n1
    [ -z "$has_iommu" ] || grep -q DMA /sys/class/nvme/nvme0/device/iommu_group/type
    format /dev/nvme0n1
    mount -t ext4 /dev/nvme0n1 /home
else
    await /dev/pmem0
    # DAX needs page structures for the device, which a raw namespace lacks.
    cd /sys/bus/nd
    seed=$(cat devices/region0/pfn_seed)
    echo namespace0.0 > drivers/nd_pmem/unbind
    cat /proc/sys/kernel/random/uuid > devices/$seed/uuid
    echo ram > devices/$seed/mode
    echo namespace0.0 > devices/$seed/namespace
    echo $seed > drivers/nd_pmem/bind
    await /dev/pmem0
    format /dev/pmem0
    mount -t ext4 -o dax /dev/pmem0 /home
    grep -q "^/dev/pmem0 .*dax" /proc/mounts
fi
cd /root
echo "Linux $(uname -r)"
. /bench/job'
echo "the job is done"
