# `scripts/make-image homeport-demo` builds this one.
FROM homeport-demo
EXPOSE 8080
