fn main() { assert!(std::panic::catch_unwind(|| panic!("x")).is_err()); println!("{:?}", std::thread::spawn(|| 1).join()); }
