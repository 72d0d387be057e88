//! A FUSE server, on its standard input, that shows the file `content` as `log`. Once the file `hang` exists it stops
//! in the middle of a read, as a network file system does whose server has gone, until that file is removed.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

const LOOKUP: u32 = 1;
const GETATTR: u32 = 3;
const OPEN: u32 = 14;
const READ: u32 = 15;
const STATFS: u32 = 17;
const RELEASE: u32 = 18;
const FLUSH: u32 = 25;
const INIT: u32 = 26;
/// FORGET, INTERRUPT and BATCH_FORGET.
const UNANSWERED: [u32; 3] = [2, 36, 42];
const DIRECT_IO: u32 = 1;

fn main() -> io::Result<()> {
    let (mut device, mut request) = (File::from(io::stdin().as_fd().try_clone_to_owned()?), vec![0; 1 << 20]);
    loop {
        let length = device.read(&mut request)?;
        let number = |at: usize, bytes: usize| {
            request[at..at + bytes].iter().rev().fold(0, |sum, byte| sum << 8 | u64::from(*byte))
        };
        let (operation, id, inode) = (number(4, 4) as u32, number(8, 8), number(16, 8));
        while operation == READ && Path::new("hang").exists() {
            fs::write("hung", "")?;
            std::thread::sleep(Duration::from_millis(20));
        }
        let answer = match operation {
            INIT => Ok([small(&[7, 31, 0, 0, 0, 4096]), vec![0; 40]].concat()),
            LOOKUP if &request[40..length] == b"log\0" => {
                Ok([large(&[2, 0, 0, 0, 0]), attributes(2)?].concat())
            }
            LOOKUP => Err(rustix::io::Errno::NOENT),
            GETATTR => Ok([large(&[0, 0]), attributes(inode)?].concat()),
            OPEN => Ok(small(&[0, 0, DIRECT_IO, 0])),
            READ => Ok(fs::read("content")?
                .into_iter()
                .skip(number(48, 8) as usize)
                .take(number(56, 4) as usize)
                .collect()),
            STATFS => Ok(vec![0; 80]),
            FLUSH | RELEASE => Ok(Vec::new()),
            _ if UNANSWERED.contains(&operation) => continue,
            _ => Err(rustix::io::Errno::NOSYS),
        };
        let (error, body) = answer.map_or_else(|errno| (-errno.raw_os_error(), Vec::new()), |body| (0, body));
        let reply = [small(&[16 + body.len() as u32, error.cast_unsigned()]), large(&[id]), body].concat();
        let _caller_has_gone = device.write(&reply);
    }
}

fn attributes(inode: u64) -> io::Result<Vec<u8>> {
    let (file, mode) = (fs::metadata("content")?, if inode == 1 { 0o40755 } else { 0o100644 });
    let time = file.mtime().cast_unsigned();
    Ok([large(&[inode, file.len(), 0, time, time, time]), small(&[0, 0, 0, mode, 1, 0, 0, 0, 4096, 0])]
        .concat())
}

fn small(numbers: &[u32]) -> Vec<u8> {
    numbers.iter().flat_map(|number| number.to_le_bytes()).collect()
}

fn large(numbers: &[u64]) -> Vec<u8> {
    numbers.iter().flat_map(|number| number.to_le_bytes()).collect()
}
