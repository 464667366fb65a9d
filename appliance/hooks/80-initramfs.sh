#!/bin/sh
# Makes /boot/initrd: a shell, findfs, and drivers for disks. Having no udev, it takes a moment to run.
version=$(ls /usr/lib/modules)
tree=/tmp/initramfs
drivers='squashfs overlay softdog sd_mod ata_piix ahci nvme vmd virtio_pci virtio_blk virtio_scsi
	xen-blkfront hv_storvsc vmw_pvscsi mptspi mptsas mpt3sas megaraid_sas smartpqi hpsa
	ehci-pci xhci-pci usb-storage uas mmc_block sdhci-pci sdhci-acpi'

mkdir -p $tree/usr/bin $tree/usr/lib $tree/usr/lib64 $tree/dev $tree/proc $tree/sys
ln -s usr/bin usr/lib usr/lib64 $tree
cp /usr/lib/routelet/boot/initramfs $tree/init
cp /usr/sbin/findfs $tree # busybox's own knows no PARTUUID
cp /usr/bin/busybox $tree/usr/bin
{
	ldd /usr/bin/busybox /usr/sbin/findfs | grep -o '/lib[^ ]*'
	echo "$drivers" | xargs modprobe --set-version "$version" --show-depends --all | awk '/^insmod/ { print $2 }'
	ls "/lib/modules/$version"/modules.builtin* "/lib/modules/$version/modules.order"
} | sort -u | xargs cp --dereference --parents --target-directory=$tree/usr
chroot $tree /usr/bin/busybox --install -s /usr/bin
find $tree -name '*.ko.xz' -exec busybox unxz {} +
depmod --basedir $tree "$version"

rm -f /boot/initrd.img* /boot/System.map* /initrd.img* /vmlinuz*
mv "/boot/vmlinuz-$version" /boot/vmlinuz
(cd $tree && find . | busybox cpio -o -H newc) >/boot/initrd # the slot's own compression will do
rm -r $tree
