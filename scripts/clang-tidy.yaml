# On top of .clang-tidy, so that version 22 with libc++ asks what version 14 with libstdc++ does.
InheritParentConfig: true
Checks: >
  -bugprone-derived-method-shadowing-base-method,
  -bugprone-empty-catch,
  -bugprone-random-generator-seed,
  -bugprone-suspicious-stringview-data-usage,
  -bugprone-throwing-static-initialization,
  -bugprone-unchecked-optional-access,
  -performance-enum-size
CheckOptions:
  # De Morgan's form of a range check lets NaN through.
  - { key: readability-simplify-boolean-expr.SimplifyDeMorgan, value: false }
  # libc++ throws these from its headers, in every container.
  - key: bugprone-exception-escape.IgnoredExceptions
    value: bad_array_new_length,length_error
