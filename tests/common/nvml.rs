//! A stand-in for the NVIDIA driver.
