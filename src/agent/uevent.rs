//! Hears from the kernel when a PCI device is removed or loses its driver. That needs no right.

use std::{io, os::fd::OwnedFd};

use rustix::{
    io::Errno,
    net::{
        AddressFamily, RecvFlags, SocketFlags, SocketType, bind,
        netlink::{KOBJECT_UEVENT, SocketAddrNetlink},
        recvfrom, socket_with,
    },
};
use tokio::io::{Interest, unix::AsyncFd};

use crate::{hardware::PciAddress, service};

/// The multicast group of the kernel's own events; udev repeats them in another.
const KERNEL_GROUP: u32 = 1;
/// The most that the kernel puts into one event.
const BUFFER: usize = 2048;

pub struct Uevents(AsyncFd<OwnedFd>);

impl Uevents {
    pub fn open() -> io::Result<Self> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let socket = socket_with(AddressFamily::NETLINK, SocketType::DGRAM, flags, Some(KOBJECT_UEVENT))?;
        bind(&socket, &SocketAddrNetlink::new(0, KERNEL_GROUP))?;
        service::watch(socket).map(Self)
    }

    /// Waits until a device that `matters` goes, or may have gone unheard.
    pub async fn removal(&self, matters: impl Fn(PciAddress) -> bool) -> io::Result<()> {
        let receive = |socket: &OwnedFd| {
            let mut message = [0; BUFFER];
            match recvfrom(socket, &mut message, RecvFlags::empty()) {
                Ok((length, _, sender)) => {
                    let sender = sender.and_then(|sender| SocketAddrNetlink::try_from(sender).ok());
                    Ok(sender.and_then(|sender| removed(sender.pid(), &message[..length])).is_some_and(&matters))
                }
                Err(Errno::NOBUFS) => Ok(true),
                Err(error) => Err(error.into()),
            }
        };
        while !self.0.async_io(Interest::READABLE, receive).await? {}
        Ok(())
    }
}

/// A message starts with `ACTION@PATH` and a zero byte. Only the kernel sends from port 0.
fn removed(sender: u32, message: &[u8]) -> Option<PciAddress> {
    let (action, path) = str::from_utf8(message.split(|&byte| byte == 0).next()?).ok()?.split_once('@')?;
    // A card's InfiniBand device can go while the card keeps its driver.
    let device = path.rsplit_once('/')?.0.strip_suffix("/infiniband").unwrap_or(path);
    device.rsplit('/').next()?.parse().ok().filter(|_| sender == 0 && ["remove", "unbind"].contains(&action))
}

#[cfg(test)]
mod tests {
    use super::*;

    const CARD: &str = "/devices/pci0000:3a/0000:3a:00.0/0000:3b:00.0";

    crate::fuzz::target!(fuzz_uevents, format!("unbind@{CARD}\0"), |text| removed(0, text.as_bytes()).is_some());

    #[test]
    fn only_the_kernels_word_that_a_device_has_gone_counts() {
        let of = |sender, start: String| removed(sender, format!("{start}\0SEQNUM=7\0").as_bytes());
        for start in [format!("remove@{CARD}"), format!("unbind@{CARD}"), format!("remove@{CARD}/infiniband/mlx5_0")] {
            assert_eq!(of(0, start.clone()), "0000:3b:00.0".parse().ok(), "{start}");
            assert_eq!(of(812, start), None);
        }
        for start in [
            format!("bind@{CARD}"),
            format!("change@{CARD}"),
            // A driver without persistence mode makes and removes such devices for each client.
            format!("remove@{CARD}/i2c-3"),
            "remove@/devices/virtual/nvidia-caps/nvidia-cap1".into(),
            "remove@/devices/virtual/net/veth0".into(),
            "libudev".into(),
        ] {
            assert_eq!(of(0, start.clone()), None, "{start}");
        }
    }
}
