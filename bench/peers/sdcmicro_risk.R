# Rscript sdcmicro_risk.R TABLE.csv WEIGHT KEY,KEY OUT.csv
# Writes each row's individual risk, and prints the expected re-identifications and the version.
suppressMessages(library(sdcMicro))
given <- commandArgs(trailingOnly = TRUE)
keys <- strsplit(given[3], ",")[[1]]
table <- as.data.frame(data.table::fread(given[1], select = c(keys, given[2]), stringsAsFactors = TRUE))
measured <- measure_risk(table, keyVars = keys, w = given[2])
data.table::fwrite(data.frame(size = measured$Res[, "fk"], risk = measured$Res[, "risk"]), given[4])
cat(measured$global_risk_ER, as.character(packageVersion("sdcMicro")))
