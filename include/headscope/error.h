#pragma once

#include <stdexcept>

namespace headscope {

/// Base of all that Headscope throws. The message is one line naming the cause and the fix.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The call was wrong: a shape, grid, selector or option.
class UsageError : public Error {
 public:
  using Error::Error;
};

/// A file is damaged, or could not be read or written.
class FileError : public Error {
 public:
  using Error::Error;
};

/// A file is of a format that this build has no decoder for.
class FormatError : public FileError {
 public:
  using FileError::FileError;
};

}  // namespace headscope
